"""How a `MatrixFactorization` is fitted, goes on from an earlier fit, and folds users in."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rowview.compute.kernels import Array
from rowview.compute.settings import on_gpu, require_memory
from rowview.compute.threads import Team
from rowview.factorization import mf_als, mf_sgd
from rowview.factorization.mf_factors import Factors, padded, padded_width
from rowview.factorization.mf_pairs import Pairs, Reader
from rowview.factorization.mf_rows import NO_VALUES, Rows
from rowview.factorization.mf_sgd import Descent, Scale, Side
from rowview.schema import Buffers
from rowview.schema.keys import KeyIndex
from rowview.steps.stopping import Stopping, held_out
from rowview.steps.training import Training, report_skipped

if TYPE_CHECKING:
    from rowview.factorization.mf import MatrixFactorization


def blank_users(model: "MatrixFactorization", rank: int) -> None:
    model.users_ = KeyIndex(model.inputs_[model.inputs_.names[0]].type)
    model.user_factors_, model.user_biases_ = Factors.none(rank)
    model.seen_offsets_ = np.zeros(1, np.int64)
    model.seen_items_, model.seen_confidences_ = np.zeros(0, np.int32), NO_VALUES


class Fitting:
    """One fit. It replaces the model's attributes, and never changes the arrays that they held.

    With `folding`, the items stay as they are, and rows with unknown ones are skipped.
    """

    def __init__(self, model: "MatrixFactorization", data: Training, folding: bool = False) -> None:
        self.model, self.data, self.folding = model, data, folding
        self.seed = int(np.random.default_rng(model.random_state).integers(2**63))
        self.rng = np.random.default_rng(self.seed)
        self.rank = model.item_factors_.shape[1]
        user, item = model.inputs_.names
        origin = model.mean_ if data.resume else None
        self.reader = Reader(
            user, item, data.label, data.weight, model.implicit_, self.seed, origin
        )

    def run(self) -> None:
        model = self.model
        stops = model.early_stopping is True and self.data.validation is None and not self.folding
        hold_out = partial(held_out, fraction=model.validation_fraction, seed=self.seed >> 32)
        pairs, held = self._read(hold_out if stops and not model.implicit_ else None)
        require_memory(
            3 * 4 * padded_width(self.rank) * (len(model.users_) + len(model.items_)),
            f"Fitting {len(model.users_):,} users and {len(model.items_):,} items",
            "Lower n_components.",
        )
        seen = self._implicit(pairs) if model.implicit_ else self._ratings(pairs, held)
        model.seen_offsets_, model.seen_items_ = seen.offsets, seen.columns
        model.seen_confidences_ = seen.values

    def _read(self, hold_out: Callable[[Array], Array] | None) -> tuple[Pairs, Pairs]:
        model = self.model
        model.users_ = copy.deepcopy(model.users_)
        if not self.folding:
            model.items_ = copy.deepcopy(model.items_)
        item_keys = model.items_.find if self.folding else model.items_.add
        pairs, held = self.reader.read(self.data.view, model.users_.add, item_keys, hold_out)
        why = "a null or unknown id" if self.folding else "a null id"
        if self.data.label is not None:
            why += f" or a label that is {'negative or ' * model.implicit_}not finite"
        model.n_skipped_ = report_skipped(model, self.reader.skipped, len(pairs) + len(held), why)
        return (pairs, held) if len(pairs) else (held, pairs)

    def _validation(self) -> Pairs:
        """The rows of `validation=`, in which unknown ids have the key after the last."""

        def keys(index: KeyIndex, column: Buffers) -> Array:
            found = index.find(column)
            return np.where(found < 0, np.int32(len(index)), found)

        if self.data.validation is None:
            return Pairs()
        reader = replace(self.reader, skipped=0)
        users, items = partial(keys, self.model.users_), partial(keys, self.model.items_)
        pairs, _ = reader.read(self.data.validation, users, items)
        why = "a null id or an unusable label, in the validation data"
        report_skipped(self.model, reader.skipped, len(pairs), why)
        return pairs

    def _start(self, spread: float) -> tuple[Factors, Factors]:
        model = self.model
        users = Factors(model.user_factors_, model.user_biases_)
        items = Factors(model.item_factors_, model.item_biases_)
        return (
            users.grown(len(model.users_), 0 if self.folding else spread, self.rng),
            items if self.folding else items.grown(len(model.items_), spread, self.rng),
        )

    def _finish(self, users: Factors, items: Factors, priors: Array, stopping: Stopping) -> None:
        model = self.model
        model.user_factors_, model.user_biases_ = users
        if not self.folding:
            (model.item_factors_, model.item_biases_), model.item_priors_ = items, priors
            model.history_, model.n_iter_ = stopping.history, stopping.best_pass

    def _ratings(self, pairs: Pairs, held: Pairs) -> Rows:
        model = self.model
        for part in filter(mf_sgd.is_sorted, (pairs, held)):
            part.mix(self.seed)
        everything = Pairs(pairs.blocks + held.blocks)
        scale = Scale.of(everything)
        if self.data.resume:
            scale = replace(scale, mean=0.0, deviation=model.scale_)
        else:
            model.mean_, model.scale_ = (self.reader.origin or 0) + scale.mean, scale.deviation
        passes = model.max_iter or mf_sgd.enough_passes(len(everything))
        stopping = Stopping(passes, model.n_iter_no_change if model.early_stopping else None)
        if len(held):
            # The hold-out only chooses the number of passes, which are then made over all rows.
            self._descend(pairs, held, scale, passes, stopping)
            passes = stopping.best_pass
            users, items = self._descend(everything, Pairs(), scale, passes, Stopping(passes))
        else:
            users, items = self._descend(pairs, self._validation(), scale, passes, stopping)
        self._finish(users, items, items.biases, stopping)
        everything.drop("value", "weight")
        seen = everything.by_user(len(model.users_))
        return model.seen.updated(seen, len(model.items_)) if len(model.seen) else seen

    def _descend(
        self, pairs: Pairs, validation: Pairs, scale: Scale, passes: int, stopping: Stopping
    ) -> tuple[Factors, Factors]:
        model = self.model
        alpha = model.alpha_ = model.alpha or mf_sgd.ALPHA

        def side(name: str, factors: Factors, before: Array) -> Side:
            count = len(factors.biases)
            if self.folding and name == "item":
                return Side(factors, np.zeros(count), np.ones(count), alpha, scale.deviation)
            ratings = pairs.totals(name, count, "weight") / scale.weight
            earlier = np.maximum(np.pad(before, (0, count - len(before))) - ratings, 0)
            return Side(factors, ratings, earlier, alpha, scale.deviation)

        users, items = self._start(mf_sgd.START * math.sqrt(scale.deviation))
        if model.non_negative:
            users, items = (f._replace(vectors=np.abs(f.vectors)) for f in (users, items))
        raters = np.zeros(0) if self.folding else model.seen.column_sizes(len(model.items_))
        # The noise of a few new ratings says little about that of all.
        adapts = not self.folding and len(pairs) >= len(model.seen_items_)
        rate = model.learning_rate or mf_sgd.default_rate(passes)
        kind = Descent
        if on_gpu():
            from rowview.factorization.mf_gpu import GpuDescent

            kind = GpuDescent
        descent = kind(
            side("user", users, model.seen.sizes), side("item", items, raters),
            scale, rate, model.non_negative, model.noise_, adapts,
        )  # fmt: skip
        del users, items
        learnt = descent.run(pairs, validation, passes, stopping, self.rng)
        model.noise_ = descent.noise
        return learnt

    def _implicit(self, pairs: Pairs) -> Rows:
        model, width = self.model, len(self.model.items_)
        if not self.data.resume and pairs.has("value"):
            model.scale_ = mf_als.typical_strength(pairs)
        by_user = pairs.by_user(len(model.users_)).with_values().merged(width, add=True)
        mf_als.to_confidence(by_user.values, model.scale_, model.confidence)
        if len(model.seen):
            by_user = model.seen.updated(by_user, width)
        users, items = self._start(mf_als.START)
        biases = users.biases, items.biases
        p, q = padded(users.vectors), padded(items.vectors)
        del users, items
        stopping, priors = Stopping(model.max_iter or mf_als.PASSES), model.item_priors_
        if self.folding:
            with Team() as team:
                mf_als.half_step(team, q, by_user, p, model.alpha_, mf_als.EXACT)
        else:
            by_item = by_user.transposed(width)
            model.alpha_ = model.alpha or mf_als.default_alpha(by_user, by_item)
            alternate = mf_als.alternate
            if on_gpu():
                from rowview.factorization import mf_gpu

                alternate = mf_gpu.alternate
            alternate(by_user, by_item, p, q, model.alpha_, stopping)
            priors = (by_item.positive_sizes() / len(by_user)).astype(np.float32)
            del by_item
        p, q = (np.ascontiguousarray(side[:, : self.rank]) for side in (p, q))
        self._finish(Factors(p, biases[0]), Factors(q, biases[1]), priors, stopping)
        return by_user
