"""faster-whisper in int8 behind a dynamic batcher, which joins the windows of all requests.

That is more than its own pipeline does, which batches within one file. It is told the language,
writes no timestamps and retries nothing, each of which is its fastest setting.
"""

import asyncio
import io
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from fastapi import FastAPI, UploadFile
from numpy.typing import NDArray

from loadtests.batcher import Batcher
from loadtests.ctranslate2_peer import peer_api, serve_peer
from loadtests.speech.corpus import RATE

WINDOW_S = 30
Audio = NDArray[np.float32]


def windows(data: bytes) -> list[Audio]:
    """A long file is cut as its batched pipeline cuts it, by voice activity."""
    from faster_whisper import decode_audio, vad

    if len(audio := decode_audio(io.BytesIO(data))) <= WINDOW_S * RATE:
        return [audio]
    options = vad.VadOptions(max_speech_duration_s=WINDOW_S, min_silence_duration_ms=160)
    spoken = vad.get_speech_timestamps(audio, options)
    return list(vad.collect_chunks(audio, spoken, max_duration=WINDOW_S)[0])


def make_api(
    folder: Path, workers: int, threads: int, batch: int, wait_ms: float, device: str
) -> FastAPI:
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(
        str(folder), device, compute_type="int8", cpu_threads=threads, num_workers=workers
    )
    batcher = Batcher[Audio, str](batch, wait_ms / 1000)

    def run(parts: list[Audio]) -> list[str]:
        bounds = np.cumsum([0, *map(len, parts)]) / RATE
        segments, _ = BatchedInferencePipeline(model).transcribe(
            np.concatenate(parts),
            language="en",
            beam_size=1,
            batch_size=len(parts),
            clip_timestamps=[{"start": start, "end": end} for start, end in pairwise(bounds)],
        )
        return [segment.text for segment in segments]

    api = peer_api([partial(batcher.work, run)] * workers)

    @api.post("/v1/audio/transcriptions")
    async def transcribe(file: UploadFile) -> dict[str, str]:
        parts = await asyncio.to_thread(windows, await file.read())
        return {"text": "".join(await asyncio.gather(*map(batcher.ask, parts)))}

    return api


if __name__ == "__main__":
    serve_peer(make_api, __doc__)
