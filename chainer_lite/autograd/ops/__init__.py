"""The ops that Variable's own methods need. `functions` offers them with the rest."""
