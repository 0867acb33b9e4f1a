"""Where a pretrained model's files are: in a folder, or on the Hugging Face Hub and in its cache."""

import errno
import json
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from onmtlite.errors import UserError, require_extra
from onmtlite.io.storage import is_url, plain_path, version_of

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"

_HUB_NAME = re.compile(
    r"(?:hf://|https://huggingface\.co/)(?P<repo>[^/@]+(?:/[^/@]+)?)(?<!\.pt)"
    r"(?:@(?P<revision>refs/pr/\d+|[^/]+))?/?"
)
_LISTING_SECONDS = 10
_NO_ROOM = "Not enough free disk space"  # huggingface_hub only warns of it


def is_pretrained(name: str) -> bool:
    """Whether it is hf://org/name[@revision], or a folder that transformers or PEFT wrote."""
    if is_url(name := plain_path(name)):
        return bool(_HUB_NAME.fullmatch(name))
    has_config = any(os.path.isfile(os.path.join(name, config)) for config in (CONFIG, ADAPTER_CONFIG))
    return bool(name) and has_config and not is_ctranslate2_folder(name)


def is_ctranslate2_folder(name: str) -> bool:
    return bool(name) and os.path.isfile(os.path.join(plain_path(name), "model.bin"))


def looks_like_hub_name(name: str) -> bool:
    """ORG/NAME without hf://, where no folder ORG exists."""
    return bool(re.fullmatch(r"[\w-]+/[\w.-]+(?<!\.pt)", name)) and not os.path.isdir(name.partition("/")[0])


def hub_parts(name: str) -> tuple[str, str | None] | None:
    """The repository and the revision, if it is a name on the Hub."""
    match = _HUB_NAME.fullmatch(name)
    return (match["repo"], match["revision"]) if match else None


@dataclass(frozen=True)
class Repository:
    """One revision of a model's files. A file of the Hub is downloaded when it is first asked for."""

    name: str
    folder: Path
    repo_id: str = ""  # empty for a local folder
    _listed: frozenset[str] = frozenset()  # on the Hub
    _unreachable: str = ""  # why the cache has to do

    @classmethod
    def open(cls, name: str) -> Self:
        require_extra("tokenizers", "pretrained")
        if not (parts := hub_parts(name)):
            return cls(name, Path(plain_path(name)))
        require_extra("huggingface_hub", "pretrained")
        from huggingface_hub import HfApi

        repo_id, revision = parts
        try:
            files = HfApi().model_info(repo_id, revision=revision, timeout=_LISTING_SECONDS).siblings or ()
        except Exception as error:  # the HTTP client, and so its error classes, change with the version
            if not (folder := _cached_folder(repo_id, revision)):
                raise UserError(f"Cannot download {name}: {_cause(error)}") from None
            return cls(name, folder, repo_id, _unreachable=_cause(error))
        listed = frozenset(file.rfilename for file in files)
        if not (configs := sorted(listed & {CONFIG, ADAPTER_CONFIG})):
            raise UserError(f"{name} has no {CONFIG}, so it is not a model of transformers.")
        return cls(name, _download(name, repo_id, revision, configs[0]).parent, repo_id, listed)

    @property
    def pinned_name(self) -> str:
        """A name that will mean the same files later, and from another folder."""
        return f"hf://{self.repo_id}@{self.folder.name}" if self.repo_id else str(self.folder.resolve())

    @property
    def version(self) -> object:
        """Something that changes when its files do."""
        if self.repo_id:
            return self.pinned_name
        return [version_of(str(path)) for path in sorted(self.folder.iterdir())]

    def file(self, name: str) -> Path | None:
        """None if the model has no such file."""
        if (path := self.folder / name).is_file():
            return path
        commit = self.folder.name  # so that all files are of one revision
        return _download(self.name, self.repo_id, commit, name) if name in self._listed else None

    def lacks(self, what: str) -> UserError:
        if self._unreachable:
            return UserError(f"The cached copy of {self.name} has no {what}, and {self._unreachable}")
        return UserError(f"{self.name} has no {what}.")

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        if not (path := self.file(name)):
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON: {error}.") from None
        if not isinstance(content, dict):
            raise UserError(f"{path} must hold a JSON object.")
        return content


def _cached_folder(repo_id: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        found = [
            try_to_load_from_cache(repo_id, name, revision=revision) for name in (CONFIG, ADAPTER_CONFIG)
        ]
    except HFValidationError:
        return None
    return next((Path(path).parent for path in found if isinstance(path, str)), None)


def _download(name: str, repo_id: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", _NO_ROOM)
            return Path(hf_hub_download(repo_id, file, revision=revision))
    except Exception as error:
        raise UserError(f"Cannot download {file} of {name}: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """What went wrong and what to do, as the end of a sentence."""
    from huggingface_hub import constants, errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    log_in = "log in with `hf auth login` or set HF_TOKEN."
    if isinstance(error, errors.GatedRepoError):
        return f"the model is gated. Accept its terms on its page on the Hub, then {log_in}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the model has no such branch, tag or commit."
    if isinstance(error, errors.HFValidationError) or status in (401, 404):
        return f"the Hub has no model of that name. Check the spelling; for a private model, {log_in}"
    if status == 403:
        return f"the Hub or its mirror refuses it (403). Check the spelling; for a private model, {log_in}"
    if status and status >= 400:
        return f"the Hub answered {status}."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE forbids downloads. Unset it, or give a folder in place of the name."
    cache = f"Make room in {constants.HF_HUB_CACHE}, or set HF_HOME to another folder."
    number = getattr(error, "errno", None)
    if number == errno.EDQUOT or any(text in str(error) for text in (_NO_ROOM, os.strerror(errno.ENOSPC))):
        return f"the disk is full. {cache}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Set HF_HOME to a folder that you may write in."
    detail = str(error).rstrip(".") or type(error).__name__
    return (
        f"the Hub cannot be reached ({detail}). Check the network, or give a folder in place of the name; "
        "a model that was downloaded once works offline."
    )
