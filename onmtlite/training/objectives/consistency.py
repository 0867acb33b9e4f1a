"""Two passes with different dropout should agree (after R-Drop, Liang et al. 2021)."""

from pydantic import Field

from onmtlite.batch import Batch, Loss
from onmtlite.errors import UserError
from onmtlite.models.generators.softmax import SoftmaxGenerator
from onmtlite.models.layers.dropout import Dropout
from onmtlite.models.seq2seq import Seq2Seq
from onmtlite.registry import objectives
from onmtlite.training.objectives.base import Objective


@objectives.register("consistency")
class Consistency(Objective):
    class Options(Objective.Options):
        """Objective."""

        lambda_consistency: float = Field(
            2.0, gt=0, description="For consistency: weight of the divergence between two dropout passes."
        )

    options: Options

    is_divisible = True

    def __init__(self, options: Options, model: Seq2Seq, lambda_ctc: float) -> None:
        super().__init__(options, model, lambda_ctc)
        if not isinstance(model.generator, SoftmaxGenerator):
            raise UserError("-objective consistency needs the softmax generator, so leave out -copy_attn.")
        if not any(module.rate for module in model.modules() if isinstance(module, Dropout)):
            raise UserError("-objective consistency compares two dropout passes, so give -dropout above 0.")
        self._generator = model.generator

    def loss(self, batch: Batch, step: int) -> Loss:
        model, memory = self.model, self.model.encode(batch.src)
        first = model.decode(memory, batch.tgt_in, self._needs_attention)
        second = model.decode(model.encode(batch.src), batch.tgt_in)
        loss = self._generator.paired_loss(first, second, batch, self.options.lambda_consistency)
        return self._with_auxiliary(loss, batch, memory, first)
