"""A table of named, seeded model builders."""

from collections.abc import Callable

import numpy as np
import pymc as pm

Builder = Callable[..., pm.Model]


class Catalogue(dict[str, Builder]):
    def add(self, seed: int) -> Callable[[Callable[..., pm.Model | None]], Builder]:
        """Lists a function that draws data from a generator and declares variables over them."""

        def register(declare: Callable[..., pm.Model | None]) -> Builder:
            def build(seed: int = seed, **sizes: int) -> pm.Model:
                with pm.Model() as model:
                    own = declare(np.random.default_rng(seed), **sizes)
                return model if own is None else own

            self[declare.__name__] = build
            return build

        return register
