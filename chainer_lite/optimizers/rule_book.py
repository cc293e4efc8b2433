"""Which update rule an optimizer has for each parameter."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.update_rule import UpdateRule


class RuleBook:
    """One optimizer's rules.

    A parameter has one `update_rule`, but several optimizers may train it. It shows the rule of
    the one that used it last, and the others' rules wait in their books. A rule that the user
    assigns takes the place of the one that was showing.
    """

    def __init__(self) -> None:
        # Each rule, with the parameter's `_allows_updates` when it was put aside.
        self._waiting: dict[Parameter, tuple[Any, bool]] = {}

    def enter(self, params: Iterable[Parameter], create: Callable[[], UpdateRule]) -> None:
        """Give each parameter a new rule."""
        for param in params:
            rule = create()
            if not (param._allows_updates or getattr(param.update_rule, "enabled", False)):
                rule.enabled = False
            self._show(param, rule)

    def admit(self, params: Iterable[Parameter], create: Callable[[], UpdateRule]) -> None:
        """Give a rule to each parameter that is new since `setup`, unless the user has."""
        for param in params:
            if param._rule_book is self or param in self._waiting:
                continue
            rule = param.update_rule
            if rule is None or getattr(rule, "_is_issued", False):
                self.enter([param], create)
            else:
                self._show(param, rule)

    def rule_of(self, param: Parameter) -> Any:
        if param._rule_book is self:
            return param.update_rule
        rule, allowed_updates = self._waiting[param]
        if rule is not None and allowed_updates != param._allows_updates:
            rule.enabled = param._allows_updates
            self._waiting[param] = rule, param._allows_updates
        return rule

    def show(self, params: Iterable[Parameter]) -> None:
        """Let parameters that were entered show this book's rules again."""
        for param in params:
            if param._rule_book is not self:
                self._show(param, self.rule_of(param))

    def _show(self, param: Parameter, rule: Any) -> None:
        if isinstance(book := param._rule_book, RuleBook):
            book._waiting[param] = param.update_rule, param._allows_updates
        self._waiting.pop(param, None)
        param._rule_book, param.update_rule = self, rule
