"""Intent and entity pipelines, trained from Rasa's config and data files."""

from onmtlite.nlu.component import Component
from onmtlite.nlu.config.reading import load_config
from onmtlite.nlu.formats import load_data, write_data
from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.message import Features, Message, Token
from onmtlite.nlu.runs import train, train_project
from onmtlite.nlu.trainer import Trainer
from onmtlite.nlu.training_data import TrainingData

__all__ = [
    "Component",
    "Features",
    "Interpreter",
    "Message",
    "Token",
    "Trainer",
    "TrainingData",
    "load_config",
    "load_data",
    "train",
    "train_project",
    "write_data",
]
