"""Which update rule an optimizer has for each parameter."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.core.parameter import Parameter
from chainer_lite.optimizers.update_rule import UpdateRule


class RuleBook:
    """One optimizer's rules.

    A parameter has one `update_rule`, but several optimizers may train it. It shows the rule of
    the one that used it last, and the others' rules wait in their books. A rule that the user
    assigns takes the place of the one that was showing.
    """

    def __init__(self) -> None:
        self._waiting: dict[Parameter, Any] = {}

    def enter(self, params: Iterable[Parameter], create: Callable[[], UpdateRule]) -> None:
        """Give each parameter a new rule."""
        for param in params:
            self._show(param, create())

    def show(self, params: Iterable[Parameter], create: Callable[[], UpdateRule]) -> None:
        """Let parameters that were entered before show this book's rules again."""
        for param in params:
            if param._rule_book is not self:
                self._show(param, self._waiting.pop(param) if param in self._waiting else create())

    def admit(self, params: Iterable[Parameter], create: Callable[[], UpdateRule]) -> None:
        """Enter parameters that came after `setup`. One that the user gave a rule keeps it."""
        for param in params:
            rule = param.update_rule
            is_users = rule is not None and not getattr(rule, "_is_issued", False)
            if is_users and param._rule_book is None:
                param._rule_book = self
            else:
                self._show(param, rule if is_users else create())

    def _show(self, param: Parameter, rule: Any) -> None:
        book, shown = param._rule_book, param.update_rule
        if isinstance(book, RuleBook) and book is not self:
            book._waiting[param] = shown
        if rule is not None:  # being frozen belongs to the parameter, whoever trains it
            rule.enabled = param._starts_enabled if shown is None else shown.enabled
        param._rule_book, param.update_rule = self, rule
