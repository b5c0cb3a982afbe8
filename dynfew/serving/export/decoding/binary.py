"""Reads a file's bytes inside a graph. No read can fail, however broken the file."""

from collections.abc import Sequence

from dynfew.base.runtime import tf

# Bounds each walk over a file's segments, so that a hostile file cannot hold a server for long.
MOST_SEGMENTS = 100_000


def int64(value: int | tf.Tensor) -> tf.Tensor:
    return tf.cast(value, tf.int64)


def among(value: tf.Tensor, *options: int) -> tf.Tensor:
    return tf.reduce_any(value == tf.constant(options, tf.int64))


def every(*conditions: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(conditions)


class File:
    """An encoded image. Offsets and numbers are int64, and past the end every byte is 0."""

    def __init__(self, text: tf.Tensor) -> None:
        self.text = text
        self.size = int64(tf.strings.length(text))
        self.bytes = tf.io.decode_raw(text + "\0", tf.uint8)

    def read(self, offsets: tf.Tensor) -> tf.Tensor:
        return int64(tf.gather(self.bytes, tf.clip_by_value(int64(offsets), 0, self.size)))

    def number(
        self, at: int | tf.Tensor, length: int = 1, big: bool | tf.Tensor = False
    ) -> tf.Tensor:
        """Unsigned integers at offsets of any shape, little-endian unless `big`."""
        little = [256**place for place in range(length)]
        weights = tf.where(big, *(tf.constant(x, tf.int64) for x in (little[::-1], little)))
        offsets = tf.expand_dims(int64(at), -1) + tf.constant([*range(length)], tf.int64)
        return tf.reduce_sum(self.read(offsets) * weights, -1)

    def part(self, at: int | tf.Tensor, length: int | tf.Tensor) -> tf.Tensor:
        return tf.strings.substr(self.text, tf.minimum(int64(at), self.size), int64(length))

    def chunks(self, tags: Sequence[bytes], *, png: bool) -> list[tf.Tensor]:
        """Where the data of the first PNG or RIFF chunk with each tag starts, or 0."""

        def visit(at: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            tag, length = self.part(at + 4 * png, 4), self.number(at + 4 * (not png), 4, big=png)
            found = tf.where((found == 0) & (tag == tf.constant(tags)), at + 8, found)
            return at + 8 + length + (4 if png else length % 2), found

        _, found = tf.while_loop(
            lambda at, _: at + 8 <= self.size,
            visit,
            (int64(8 if png else 12), tf.zeros(len(tags), tf.int64)),
            maximum_iterations=MOST_SEGMENTS,
        )
        return list(tf.unstack(found))

    def orientation(self, exif: tf.Tensor) -> tf.Tensor:
        """From the EXIF block at offset `exif`: 1 to 8, and 1 if there is none."""
        start = tf.where(self.part(exif, 6) == b"Exif\0\0", exif + 6, exif)
        big = self.part(start, 2) == b"MM"
        directory = start + self.number(start + 4, 4, big)
        entries = directory + 2 + 12 * tf.range(self.number(directory, 2, big))
        entries = tf.boolean_mask(entries, self.number(entries, 2, big) == 0x0112)
        is_long = self.number(entries + 2, 2, big) == 4
        values = tf.where(
            is_long, self.number(entries + 8, 4, big), self.number(entries + 8, 2, big)
        )
        value = tf.reduce_sum(values[-1:])
        valid = every(exif > 0, self.number(start + 2, 2, big) == 42, value >= 1, value <= 8)
        return tf.where(valid, value, 1)
