"""The application for translation models."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from fastapi import FastAPI

from onmtlite.serving.app import guarded_app
from onmtlite.serving.batcher import Batcher
from onmtlite.serving.meters import Meters
from onmtlite.serving.model_config import ModelEntry
from onmtlite.serving.options import HttpOptions
from onmtlite.serving.pages import trial_page
from onmtlite.serving.pool import Pool
from onmtlite.serving.translation_routes import failure, translation_routes


def translation_app(entries: Iterable[ModelEntry], options: HttpOptions) -> FastAPI:
    pool, meters = Pool(entries), Meters()
    pool.start()
    batcher = Batcher(options.workers, meters.batch_lines.observe)
    meters.models_loaded.set_function(lambda: sum(bool(model.loaded) for model in pool.models.values()))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with batcher:
            watch = asyncio.create_task(pool.keep_tidy())
            yield
            watch.cancel()

    routers = [translation_routes(pool, batcher, options), trial_page(options.root)]
    return guarded_app(routers, options, meters, failure, lifespan)
