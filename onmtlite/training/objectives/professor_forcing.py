"""Professor forcing (Lamb et al. 2016): the decoder should behave alike when taught and when running free."""

from collections.abc import Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call

from onmtlite.batch import Batch, Layout, Loss, Packed
from onmtlite.errors import UserError
from onmtlite.models.encoders.rnn import BidirectionalRnnEncoder
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.options import Config
from onmtlite.registry import objectives
from onmtlite.training.objectives.base import Objective
from onmtlite.training.updater import Updater, UpdaterSpec

# The paper's gates on the discriminator's accuracy.
INFORMATIVE_ABOVE = 0.75
GOOD_ENOUGH_ABOVE = 0.99


class Discriminator(nn.Module):
    """A bidirectional GRU and a small classifier. A positive logit means teacher-forced."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        options = BidirectionalRnnEncoder.Options(rnn_type="GRU", layers=1, hidden_size=2 * size, dropout=0)
        self.reader = BidirectionalRnnEncoder(options, input_size)
        self.classifier = nn.Sequential(nn.Linear(2 * size, size), nn.ReLU(), nn.Linear(size, 1))

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        """[N, D] → [B]"""
        return layout.mean(self.classifier(self.reader(Packed(hidden, layout)).states))[:, 0]


@objectives.register("professor_forcing")
class ProfessorForcing(Objective):
    class Options(Objective.Options):
        """Objective."""

        lambda_professor: float = Field(
            1.0, gt=0, description="For professor forcing: weight of the adversarial loss."
        )
        discriminator_size: int = Field(64, gt=0, description="Width of each direction of its discriminator.")
        discriminator_learning_rate: float = Field(
            0.001, gt=0, description="The discriminator's learning rate, with Adam."
        )

    options: Options

    def __init__(self, options: Options, model: Seq2Seq, lambda_ctc: float) -> None:
        super().__init__(options, model, lambda_ctc)
        self.discriminator = Discriminator(model.decoder.output_size, options.discriminator_size)
        self.discriminator.to(next(model.parameters()))
        adam = {
            "optim": "adam",
            "learning_rate": options.discriminator_learning_rate,
            "learning_rate_decay": 1,
        }
        self._updater = Updater(UpdaterSpec.read(Config(adam)), self.discriminator, width=1, last_step=0)

    def loss(self, batch: Batch, step: int) -> Loss:
        layout, memory = batch.tgt_in.layout, self.model.encode(batch.src)
        loss, taught = self.supervised(batch, memory, batch.tgt_in)
        # Reading its own samples again, all at once, gives the free run's hidden states with a gradient.
        free = self.model.decode(memory, self.own_inputs(batch, memory, share=1)).hidden

        both = Layout([*layout.host_lengths, *layout.host_lengths], layout.device)
        on_taught, on_free = self.discriminator(torch.cat([taught.hidden, free]).detach(), both).chunk(2)
        right = (on_taught > 0).sum() + (on_free <= 0).sum()
        telling_apart = F.softplus(-on_taught).sum() + F.softplus(on_free).sum()
        constant = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        judged = functional_call(
            self.discriminator, constant, (free, layout)
        )  # this term trains the model only
        looking_free = F.softplus(-judged).sum()
        # The gates multiply, so that every process has a gradient for every weight and no GPU is waited for.
        accuracy = right / both.sequences
        total = loss.total + (accuracy <= GOOD_ENOUGH_ABOVE) * telling_apart
        total = total + (accuracy > INFORMATIVE_ABOVE) * self.options.lambda_professor * looking_free
        logged = {"disc_acc": (100 * right, both.sequences), "disc_loss": (telling_apart, both.sequences)}
        return replace(loss, total=total, extras={**loss.extras, **logged})

    def own_modules(self) -> list[nn.Module]:
        return [self.discriminator]

    def update(self, step: int, scaler: torch.amp.GradScaler) -> None:
        self._updater.update(step, scaler, needs_gradient=True)

    def tensors(self) -> dict[str, Tensor]:
        moments = {f"moments.{name}": moment for name, moment in self._updater.optimizer_state().items()}
        return self.discriminator.state_dict() | moments

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        weights = self.discriminator.state_dict()
        if any(tensors[name].shape != weight.shape for name, weight in weights.items()):
            raise UserError(
                "-discriminator_size differs from the checkpoint's; add -reset_optim all to change it."
            )
        self.discriminator.load_state_dict({name: tensors[name] for name in weights})
        moments = {
            name.removeprefix("moments."): moment for name, moment in tensors.items() if name not in weights
        }
        self._updater.load_optimizer_state(moments)
