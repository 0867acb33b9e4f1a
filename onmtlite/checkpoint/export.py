"""A checkpoint as a CTranslate2 folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

from onmtlite.checkpoint.ctranslate2_spec import ModelValues, SpecBuilder, obstacles
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.lexicon import Side
from onmtlite.errors import UserError, require_extra
from onmtlite.io.storage import local_only
from onmtlite.models.builder import ModelSpec
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Config


def export(checkpoint: Checkpoint, output: str, quantization: str) -> None:
    """The folder appears only once it is whole, and never replaces anything."""
    target = local_only(output, "-output").resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"-output {output} already exists; remove it, or name a new folder.")
    convertible_options(checkpoint)
    model, shortlist = checkpoint.restore_model(), Shortlist.stored_in(checkpoint)
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".tmp", f".{target.name}.", target.parent) as temporary:
        folder = Path(temporary, "new")
        folder.mkdir()
        write_folder(folder, checkpoint, model, quantization, shortlist)
        folder.replace(target)


def convertible_options(checkpoint: Checkpoint) -> ModelValues:
    """The model's options, or an error that names all that stands in the way."""
    require_extra("ctranslate2", "ctranslate2")
    options = ModelSpec.read(Config(checkpoint.model_options)).values()
    _refuse(checkpoint, obstacles(options, checkpoint.lexicon))
    return options


def write_folder(
    folder: Path, checkpoint: Checkpoint, model: Seq2Seq, quantization: str, shortlist: Shortlist | None
) -> None:
    builder = SpecBuilder(convertible_options(checkpoint), checkpoint.lexicon, model.state_dict())
    spec = builder.build()
    _refuse(checkpoint, [f"the weight {name}" for name in builder.unplaced])
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(folder))
    src, tgt = checkpoint.lexicon.src, checkpoint.lexicon.tgt
    assert isinstance(src, Side)
    for name, side in (("source", src), ("target", tgt)):
        if side.tokenizer.sentencepiece:
            (folder / f"{name}.spm").write_bytes(side.tokenizer.sentencepiece)
    if shortlist:
        (folder / "vmap.txt").write_bytes("".join(shortlist.vmap_lines(src, tgt)).encode())


def _refuse(checkpoint: Checkpoint, found: list[str]) -> None:
    if found:
        raise UserError(
            f"CTranslate2 cannot express these parts of {checkpoint.path}: {', '.join(found)}. "
            "Translate it with -engine native."
        )
