"""`onmtlite nlu train`."""

from pydantic import Field

from onmtlite.cli.nlu.shared import (
    DATA_ALIASES,
    DEFAULT_CONFIG,
    DataFlags,
    DomainFlags,
    PipelineFlags,
    Threads,
)
from onmtlite.nlu import train_project

ALIASES = {"c": "config", "d": "domain", **DATA_ALIASES}


class NluTrainFlags(PipelineFlags, DomainFlags, DataFlags):
    """Training."""

    config: str = Field(DEFAULT_CONFIG, description="The language and the pipeline.")
    training_data_endpoint: str | None = Field(
        None, description="A URL to get the data from, in place of -nlu."
    )
    out: str = Field("models", description="The folder for the model.")
    fixed_model_name: str | None = Field(None, description="Write NAME.pt, and not nlu-DATE-TIME.pt.")
    persist_nlu_data: bool = Field(False, description="Keep the training data in the model.")
    remote_storage: str | None = Field(
        None, description="Also send the model to a URL, aws, gcs, azure or package.module.Class."
    )
    num_threads: Threads = None
    finetune: list[str] = Field(
        [], max_length=1, description="Go on from this model; with no value, from the newest in -out."
    )
    epoch_fraction: float = Field(1.0, gt=0, description="The share of the epochs to run when fine-tuning.")
    force: bool = Field(False, description="Train even if the model is up to date.")
    dry_run: bool = Field(
        False,
        description="Only exit with 0 (up to date), 2 (training), 4 (responses), 6 (both) or 8 (forced).",
    )

    def idle(self) -> set[str]:
        return {"nlu"} if self.training_data_endpoint else set()


OPTIONS = NluTrainFlags


def run(flags: NluTrainFlags) -> int:
    result = train_project(
        flags.pipeline(flags.config),
        flags.nlu,
        flags.out,
        domain=flags.domain_path(),
        dry_run=flags.dry_run,
        force_training=flags.force,
        fixed_model_name=flags.fixed_model_name,
        storage=flags.remote_storage,
        training_data_endpoint=flags.training_data_endpoint,
        persist_nlu_training_data=flags.persist_nlu_data,
        model_to_finetune=[*flags.finetune, flags.out][0] if "finetune" in flags.model_fields_set else None,
        finetuning_epoch_fraction=flags.epoch_fraction,
        encoding=flags.encoding,
        num_threads=flags.num_threads,
    )
    if result.model:
        print(result.model)
    return result.code
