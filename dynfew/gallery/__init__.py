"""A user's enrolled classes: storage, fitting and prediction."""
