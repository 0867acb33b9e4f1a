"""A checkpoint as a folder for CTranslate2, transformers or PEFT."""

from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError

from onmtlite.checkpoint.architecture import Architecture, architecture_of, merged_weights
from onmtlite.checkpoint.ctranslate2_spec import SpecBuilder, obstacles
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.huggingface.writing import write_peft, write_transformers
from onmtlite.checkpoint.shortlist import Shortlist
from onmtlite.data.lexicon import Side
from onmtlite.data.pretrained_tokenizers.writing import write_tokenizer
from onmtlite.errors import UserError, require_extra
from onmtlite.io.storage import local_only
from onmtlite.models.seq2seq import Seq2Seq


def export(checkpoint: Checkpoint, output: str, quantization: str, format: str = "ctranslate2") -> None:
    """The folder appears only once it is whole, and never replaces anything."""
    target = local_only(output, "-output").resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"-output {output} already exists; remove it, or name a new folder.")
    write = {"ctranslate2": _write_ctranslate2, "transformers": write_transformers, "peft": write_peft}[
        format
    ]
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".tmp", f".{target.name}.", target.parent) as temporary:
        (folder := Path(temporary, "new")).mkdir()
        try:
            write(folder, checkpoint, quantization)
        except (OSError, SafetensorError) as error:
            raise UserError(f"Cannot write {output}: {getattr(error, 'strerror', None) or error}.") from None
        folder.replace(target)


def convertible_options(checkpoint: Checkpoint) -> Architecture:
    """The model's options, or an error that names all that keeps it from CTranslate2."""
    require_extra("ctranslate2", "ctranslate2")
    options = architecture_of(checkpoint.model_options)
    _refuse(checkpoint, obstacles(options, checkpoint.lexicon))
    return options


def write_folder(
    folder: Path, checkpoint: Checkpoint, model: Seq2Seq, quantization: str, shortlist: Shortlist | None
) -> None:
    """What CTranslate2 itself reads."""
    builder = SpecBuilder(convertible_options(checkpoint), checkpoint.lexicon, merged_weights(model))
    spec = builder.build()
    _refuse(checkpoint, [f"the weight {name}" for name in builder.unplaced])
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(folder))
    if shortlist:
        src, tgt = checkpoint.lexicon.src, checkpoint.lexicon.tgt
        assert isinstance(src, Side)
        (folder / "vmap.txt").write_bytes("".join(shortlist.vmap_lines(src, tgt)).encode())


def _write_ctranslate2(folder: Path, checkpoint: Checkpoint, quantization: str) -> None:
    convertible_options(checkpoint)
    write_folder(
        folder, checkpoint, checkpoint.restore_model(), quantization, Shortlist.stored_in(checkpoint)
    )
    lexicon = checkpoint.lexicon
    if lexicon.is_pretrained:
        write_tokenizer(lexicon, folder)
    for name, side in (("source", lexicon.src), ("target", lexicon.tgt)):
        if side.tokenizer.sentencepiece:
            (folder / f"{name}.spm").write_bytes(side.tokenizer.sentencepiece)


def _refuse(checkpoint: Checkpoint, found: list[str]) -> None:
    if found:
        raise UserError(
            f"CTranslate2 cannot express these parts of {checkpoint.path}: {', '.join(found)}. "
            "Translate it with -engine native."
        )
