"""All the members of one model, in one place."""

from typing import Any

from streamfold.errors import StreamfoldError
from streamfold.learners.catalog import resolve_model
from streamfold.learners.group import sum_votes as poll
from streamfold.schemas import codec
from streamfold.schemas.arrays import Floats, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Schema


class Committee:
    """It learns what a prequential job with the same seed would. It can be pickled and copied."""

    def __init__(self, spec: str, schema: Schema, seed: int) -> None:
        self._recipe = (spec, schema, seed)
        model = resolve_model(spec)
        if schema.text and not model.reads_text:
            raise StreamfoldError(
                f"{spec!r} cannot use the text column {schema.text[0]!r}. "
                "Choose multinomial-nb, logistic or svm, or leave the column out."
            )
        features = schema.numeric + schema.nominal
        self._members = [
            model.learner(schema.shape, seed, 0, member, features) for member in range(model.units)
        ]

    def votes(self, events: Events, classes: int) -> Floats:
        return poll(self._members, events, classes, len(self._members) == 1)[0]

    def __getstate__(self) -> State:
        members = [codec.encode(member.state()) for member in self._members]
        return {"recipe": self._recipe, "members": members}

    def __setstate__(self, state: State) -> None:
        Committee.__init__(self, *state["recipe"])
        for member, stored in zip(self._members, state["members"], strict=True):
            member.restore(codec.decode(stored, dict[str, Any]))
