"""What a manifest says of pictures and sound: how they become a model's input, and their tokens."""

from pydantic import NonNegativeInt, PositiveInt

from attendant.core.validation import Frozen

Size = tuple[PositiveInt, PositiveInt]
"""Width, then height."""


class Images(Frozen):
    """Image preprocessing: resize, crop to the centre, then scale and shift each channel."""

    resize: Size | PositiveInt
    """A single number is the length of the shorter side, and keeps the aspect ratio."""
    longest: PositiveInt | None = None
    """If set, the image is made smaller than that where its longer side would pass this."""
    resample: int
    """The resampling filter, by its number in Pillow."""
    crop: Size | None
    """None for a model that reads images of any size."""
    scales: tuple[float, ...]
    shifts: tuple[float, ...]
    patch_size: PositiveInt | None = None
    frames: PositiveInt | None = None
    """For a video: how many of its frames are sampled. Each is preprocessed as an image."""
    patch_frames: PositiveInt = 1


class Palette(Frozen):
    """The vocabulary of a decoder over pixels, and the size of its pictures."""

    images: Images
    colours: tuple[tuple[float, float, float], ...]
    """Each token's red, green and blue, scaled and shifted as `images` says."""

    @property
    def size(self) -> Size:
        assert self.images.crop is not None
        return self.images.crop


class Spectrogram(Frozen):
    """The settings of a log-mel spectrogram. Lengths are in samples."""

    rate: PositiveInt
    bins: PositiveInt
    fft_size: PositiveInt
    hop: PositiveInt
    samples: PositiveInt
    """What the encoder reads at once. Shorter audio is padded with silence."""


class Speech(Frozen):
    """A speech model's input, and the special tokens that it reads and writes."""

    spectrogram: Spectrogram
    languages: dict[str, NonNegativeInt]
    """By the model's own codes. Empty if it knows English alone."""
    tasks: dict[str, NonNegativeInt]
    """`transcribe`, and `translate` into English. Empty if it knows English alone."""
    previous_text: NonNegativeInt
    no_speech: NonNegativeInt
    first_timestamp: NonNegativeInt
    """The token for 0 s. Each one after it stands for the encoder's next position."""
    max_first_timestamp: NonNegativeInt
    """The latest position at which a transcript may begin."""
    suppressed: tuple[NonNegativeInt, ...]
    alignment_heads: tuple[tuple[NonNegativeInt, NonNegativeInt], ...]
    """The layers and heads whose cross-attention follows the time of a word."""
