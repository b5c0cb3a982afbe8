"""Answers for other programs: exports, the HTTP server and batch jobs."""
