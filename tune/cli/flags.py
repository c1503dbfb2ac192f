"""Flags that people bring from Hydra and argparse."""

from typing import Any

from typer.core import TyperCommand

from seqml.errors import InputError

MULTIRUN = ("-m", "--multirun")


class TakesSettings(TyperCommand):
    """A command whose settings are KEY=VALUE arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = {flag for parameter in self.get_params(ctx) for flag in parameter.opts}
        for argument, following in zip(args, [*args[1:], "VALUE"], strict=False):
            flag, _, value = argument.partition("=")
            if flag in MULTIRUN and self.name == "train":
                raise InputError(f"`seqml train` runs one trial. For {flag}, use `seqml sweep`.")
            if flag.startswith("--") and flag not in known:
                from tune.spec.overrides import SECTIONS, is_setting

                key = flag[2:] if "." in flag else flag[2:].replace("-", "_")
                if is_setting(key) or key.partition(".")[0] in SECTIONS:
                    value = value or ("true" if following.startswith("--") else following)
                    raise InputError(f"There is no option {flag}. Write '{key}={value}', without the dashes.")
        return super().parse_args(ctx, [word for word in args if word not in MULTIRUN])
