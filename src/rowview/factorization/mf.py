"""`MatrixFactorization`: the step, and what can be asked of it once it is fitted."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.compute.once import Once
from rowview.compute.settings import on_gpu
from rowview.errors import ParameterError
from rowview.factorization.mf_factors import Factors, predict
from rowview.factorization.mf_fit import Fitting, blank_users
from rowview.factorization.mf_ids import Ids, frame, ids
from rowview.factorization.mf_rows import NO_VALUES, Rows
from rowview.factorization.mf_top import Catalogue, Found, norms
from rowview.schema import Batch, Column, Dense, Schema, Type
from rowview.schema.batch import Values
from rowview.schema.keys import KeyIndex
from rowview.schema.types import is_category
from rowview.steps.model import Model
from rowview.steps.parameters import require_choice, require_integer, require_number
from rowview.steps.step import derived
from rowview.steps.training import Training, labelled


class MatrixFactorization(Model):
    """Learns a vector for each user and each item, from ratings or from implicit feedback.

    It adds `prediction`, and `known_user` and `known_item`, which are false for ids that training
    never saw. A rating is predicted as `mean + user's bias + item's bias + user · item`.

    Args:
        user: The column of users: raw ids of any type, or keys.
        item: The column of items.
        label: The column of ratings, "label" if none is named. For implicit feedback it is
            optional, and gives each row's strength, such as a quantity.
        weight: The column of weights.
        implicit: Whether rows are purchases, clicks or plays, and every other pair a weak "no".
        n_components: The vectors' length. None is 32 for ratings and 64 for implicit feedback.
        alpha: The L2 penalty. None is 0.025 for ratings, and follows the data's size otherwise.
        max_iter: Passes over the data. None is 20 for ratings, or more if they are few, and 15 for
            implicit feedback.
        learning_rate: The first rate for ratings, which falls to 0. None suits `max_iter`.
        confidence: How much more than an unseen pair a pair with one interaction counts.
        non_negative: Whether to keep the vectors for ratings at or above zero.
        early_stopping: Whether to stop when the validation loss of ratings stops falling. "auto"
            does if `fit` is given `validation=`. True otherwise holds rows out to choose the number
            of passes, and then trains on all.
        validation_fraction: The share of rows that it holds out.
        n_iter_no_change: The passes without a gain after which it stops.
        warm_start: Whether `fit` goes on from the last one, adding new users and items.
        random_state: A seed, which gives the same model on any number of threads.

    Attributes:
        users_: The users' ids, in the order of the rows of `user_factors_` and `user_biases_`.
        items_: Likewise for `item_factors_` and `item_biases_`.
        item_priors_: What each item adds to `mean_` for an unknown user.
        history_: The training and validation losses of each pass.
        n_skipped_: The rows that were left out, for a null id or an unusable label.
    """

    wants = "a column of ids"
    fix = "An id is text, a number, a time or a key."
    has_gpu_form = True

    users_: KeyIndex
    user_factors_: Array
    user_biases_: Array
    seen_offsets_: Array
    seen_items_: Array
    seen_confidences_: Array
    history_: pl.DataFrame
    alpha_: float
    n_iter_: int
    n_skipped_: int

    def __init__(
        self,
        user: str = "user",
        item: str = "item",
        *,
        label: str | None = None,
        weight: str | None = None,
        implicit: bool = False,
        n_components: int | None = None,
        alpha: float | None = None,
        max_iter: int | None = None,
        learning_rate: float | None = None,
        confidence: float = 1.0,
        non_negative: bool = False,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        random_state: int | None = None,
    ) -> None:
        self.user, self.item, self.label, self.weight = user, item, label, weight
        self.implicit, self.n_components, self.alpha = implicit, n_components, alpha
        self.max_iter, self.learning_rate, self.confidence = max_iter, learning_rate, confidence
        self.non_negative, self.early_stopping = non_negative, early_stopping
        self.validation_fraction, self.n_iter_no_change = validation_fraction, n_iter_no_change
        self.warm_start, self.random_state = warm_start, random_state

    def recommend(
        self, users: Any = None, k: int = 10, *, exclude_seen: bool = True, candidates: Any = None
    ) -> pl.DataFrame:
        """Each user's best k items: user, item, `score`, `rank` from 1, and `known_user`.

        Args:
            users: One id, several, or a table with the user column. None is every known user.
            exclude_seen: Whether to leave out the items that the user had in training.
            candidates: The only items to choose from. Those that training never saw are ignored.
        """
        self.require_fitted()
        values, keys = self._user_ids.look_up(users)
        catalogue = self._catalogue if candidates is None else self._among(candidates)
        found = catalogue.search(keys, self._queries, k, self.seen if exclude_seen else None)
        keys = keys[found.queries]
        base = self.mean_ + np.where(keys >= 0, self.user_biases_[keys], 0).astype(np.float64)
        return self._ranked(self.inputs_.names, values, found, base, ("known_user", keys >= 0))

    def similar_items(self, items: Any = None, k: int = 10) -> pl.DataFrame:
        """For each item, the k others whose vectors have the greatest cosine with its own.

        The columns are the item, `similar_` and its name, `score` and `rank`. An item that training
        never saw gets no rows.
        """
        self.require_fitted()
        values, keys = self._item_ids.look_up(items)
        values, keys = values.filter(keys >= 0), keys[keys >= 0]
        directions, catalogue, itself = self._directions
        found = catalogue.search(keys, directions.__getitem__, k, itself)
        name = self.inputs_.names[1]
        return self._ranked([name, f"similar_{name}"], values, found, 0.0)

    def user_factors(self) -> pl.DataFrame:
        """Each user's id, `factors` as a vector column, and `bias`."""
        self.require_fitted()
        return self._user_ids.beside(Factors(self.user_factors_, self.user_biases_))

    def item_factors(self) -> pl.DataFrame:
        """Each item's id, `factors` as a vector column, and `bias`."""
        self.require_fitted()
        return self._item_ids.beside(Factors(self.item_factors_, self.item_biases_))

    def fold_in(self, X: Any, y: Any = None, *, keep_users: bool = True) -> Self:
        """A copy that also knows the users in `X`, fitted to items that stay as they are.

        With `keep_users=False` it knows only those, and so costs the same however many there were.
        """
        self.require_fitted()
        if self.implicit != self.implicit_:
            raise ParameterError("implicit has changed since the fit. Set it back, or fit again.")
        rows = labelled(self.view_of(X), y)
        self.check(rows.schema, frozenset())
        model = copy.copy(self)
        model._derived = {}
        if not keep_users:
            blank_users(model, self.item_factors_.shape[1])
        label, weight = self.roles(rows.schema)
        data = Training(self._with_nulls_typed(rows), self.inputs_, label, weight, resume=True)
        Fitting(model, data, folding=True).run()
        model._derived = {"_catalogue": self._catalogue}
        return model

    def input_names(self) -> Sequence[str]:
        return [self.user, self.item]

    def suits(self, type: Type) -> bool:
        return is_category(type)

    def roles(self, schema: Schema) -> tuple[str | None, str | None]:
        label, weight = super().roles(schema)
        return "label" if label is None and not self.implicit else label, weight

    def adds(self, inputs: Schema) -> Sequence[Column]:
        flags = (Column(name, pa.bool_()) for name in ("known_user", "known_item"))
        return [*super().adds(inputs), *flags]

    def check_parameters(self) -> None:
        if (
            not (isinstance(self.user, str) and isinstance(self.item, str))
            or self.user == self.item
        ):
            raise ParameterError(
                f"user and item must name two columns, not {self.user!r} and {self.item!r}."
            )
        require_integer(self, "n_components", high=4096, optional=True)
        require_integer(self, "max_iter", optional=True)
        require_integer(self, "n_iter_no_change")
        require_integer(self, "random_state", low=0, optional=True)
        require_number(self, "alpha", high=1e9, above=True, optional=True)
        require_number(self, "learning_rate", high=10, above=True, optional=True)
        require_number(self, "confidence", high=1e6, above=True)
        require_number(self, "validation_fraction", high=0.5, above=True)
        require_choice(self, "early_stopping", "auto", True, False)
        for name in ("implicit", "non_negative", "warm_start"):
            require_choice(self, name, True, False)
        for name in ("non_negative", "early_stopping"):
            if self.implicit and getattr(self, name) is True:
                raise ParameterError(f"{name}=True is for ratings, and not for implicit=True.")

    def learn(self, data: Training) -> None:
        if self.implicit and data.validation is not None:
            raise ParameterError(
                "validation= is for ratings. With implicit=True, fit without it, and give the "
                "held-out pairs to metrics.ranking."
            )
        rank = self.n_components or (64 if self.implicit else 32)
        if not data.resume:
            self.implicit_, self.mean_, self.scale_, self.noise_ = self.implicit, 0.0, 1.0, 1.0
            self.key_values_ = {c.name: c.list_keys() for c in data.inputs if c.list_keys}
            blank_users(self, rank)
            self.items_ = KeyIndex(data.inputs[self.item].type)
            self.item_factors_, self.item_biases_ = Factors.none(rank)
            self.item_priors_ = self.item_biases_
        elif (self.implicit, rank) != (self.implicit_, self.item_factors_.shape[1]):
            raise ParameterError("A warm start cannot change implicit or n_components.")
        Fitting(self, data).run()

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        user, item = self.inputs_.names
        users, items = self.users_.find(ids(batch, user)), self.items_.find(ids(batch, item))
        if on_gpu():
            prediction: Values = self._gpu_predictor()(users, items)
        else:
            predict(out := np.empty(len(users)), self.mean_, users, items, *self._arrays)
            prediction = Dense(out)
        return {
            "prediction": prediction,
            "known_user": Dense(users >= 0),
            "known_item": Dense(items >= 0),
        }

    def check_state(self) -> None:
        users, items, rank = len(self.users_), len(self.items_), self.item_factors_.shape[1]
        shapes = [(users, rank), (users,), (items, rank), (items,), (items,)]
        for array, shape in zip(self._arrays, shapes, strict=True):
            if array.shape != shape or array.dtype != np.float32:
                raise ValueError("the factors do not match the ids")
        finite = all(np.isfinite(array).all() for array in self._arrays)
        if not (rank and finite and np.isfinite(self.mean_) and 0 < self.scale_ < np.inf):
            raise ValueError("the factors are not those of a fit")
        self.seen.check(users, items, self.implicit_)

    @property
    def seen(self) -> Rows:
        """Each user's items in training, by key, with their confidences if they are implicit."""
        return Rows(self.seen_offsets_, self.seen_items_, self.seen_confidences_)

    @derived
    def _arrays(self) -> list[Array]:
        sides = self.user_factors_, self.user_biases_, self.item_factors_, self.item_biases_
        return [frozen(array) for array in (*sides, self.item_priors_)]

    @derived
    def _gpu_predictor(self) -> Once[Callable[[Array, Array], Values]]:
        from rowview.factorization.mf_gpu import predictor

        return Once(partial(predictor, self.mean_, self._arrays))

    @derived
    def _user_ids(self) -> Ids:
        name = self.inputs_.names[0]
        return Ids(name, self.users_, self.key_values_.get(name))

    @derived
    def _item_ids(self) -> Ids:
        name = self.inputs_.names[1]
        return Ids(name, self.items_, self.key_values_.get(name))

    @derived
    def _catalogue(self) -> Catalogue:
        return self._among(None)

    @derived
    def _directions(self) -> tuple[Array, Catalogue, Rows]:
        lengths = np.maximum(norms(self.item_factors_), np.finfo(np.float32).tiny)
        directions, count = self.item_factors_ / lengths[:, None], len(lengths)
        keys = np.arange(count, dtype=np.int32)
        itself = Rows(np.arange(count + 1), keys, NO_VALUES)
        return directions, Catalogue(directions, keys, count), itself

    def _among(self, candidates: Any) -> Catalogue:
        """Items as their factors and then their prior, to match `_queries`."""
        keys = self._item_ids.look_up(candidates)[1]
        keys = np.sort(keys[keys >= 0])
        vectors = np.column_stack([self.item_factors_[keys], self.item_priors_[keys]])
        return Catalogue(vectors, keys, len(self.items_))

    def _queries(self, users: Array) -> Array:
        known = users >= 0
        takes_prior = ~known if self.implicit_ else np.ones(len(users), bool)
        return np.column_stack([self.user_factors_[users] * known[:, None], takes_prior])

    def _ranked(
        self, names: Sequence[str], asked: pa.Array, found: Found, base: Any, *more: Any
    ) -> pl.DataFrame:
        return frame(
            (names[0], asked.take(found.queries)),
            (names[1], self._item_ids.values.take(found.items)),
            ("score", found.scores.astype(np.float64) + base),
            ("rank", found.ranks),
            *more,
        )
