"""Which OTP each RabbitMQ and Elixir supports.

From RabbitMQ's "Erlang Version Requirements" as of RabbitMQ 4.4.0, and Elixir's "Compatibility and deprecations".
"""

from __future__ import annotations

import typing as t

from .versions import numbers


class Support(t.NamedTuple):
    """Of the releases from `since` up to the next row's. `most` is a prefix: 26.2 takes in 26.2.5."""

    since: str
    least: str
    most: str

    def accepts(self, otp: str) -> bool:
        return numbers(self.least) <= numbers(otp) and _is_within(otp, self.most)

    def __str__(self) -> str:
        return f"{self.least} to {self.most}.x"


class Verdict(t.NamedTuple):
    unsupported: bool  # False if the table cannot tell.
    sentence: str


class Dependent(t.NamedTuple):
    name: str
    newest: str  # The last series that the table knows, such as 4.3.
    rows: tuple[Support, ...]  # newest first

    def judge(self, version: str, otp: str) -> Verdict | None:
        """None if that release supports the OTP."""
        name = f"{self.name} {version}"
        row = next((row for row in self.rows if numbers(row.since) <= numbers(version)), None)
        if row and _is_within(version, self.newest):
            return None if row.accepts(otp) else Verdict(True, f"{name} supports OTP {row}, and not {otp}.")
        # A release that the table lacks may not leave the majors of the nearest row.
        nearest = row or self.rows[-1]
        within = numbers(nearest.least)[0] <= numbers(otp)[0] <= numbers(nearest.most)[0]
        known = f"{self.name} {nearest.since} supports OTP {nearest}"
        return Verdict(not within, f"{name} is not in our table, where {known}. Check that it supports OTP {otp}.")


def _is_within(version: str, prefix: str) -> bool:
    length = prefix.count(".") + 1
    return numbers(version)[:length] <= numbers(prefix)[:length]


RABBITMQ = Dependent(
    "RabbitMQ",
    "4.4",
    (
        Support("4.3.7", "27.0", "29"),
        Support("4.3.6", "27.0", "28"),
        Support("4.3.3", "27.0", "27"),
        Support("4.3.0", "26.2", "27"),
        Support("4.2.9", "27.0", "27"),
        Support("4.0.4", "26.2", "27"),
        Support("4.0.0", "26.2", "26.2"),
        Support("3.13.0", "26.0", "26.2"),
        Support("3.12.10", "25.0", "26.2"),
        Support("3.12.5", "25.0", "26.1"),
        Support("3.12.0", "25.0", "26.0"),
        Support("3.11.0", "25.0", "25.3"),
        Support("3.10.19", "24.3.4.8", "25.3"),
        Support("3.10.14", "24.3", "25.2"),
        Support("3.10.8", "24.2", "25.2"),
        Support("3.10.5", "23.2", "25.2"),
        Support("3.10.0", "23.2", "24.3"),
        Support("3.9.28", "24.3.4.2", "25.2"),
        Support("3.9.22", "24.2", "24.3"),
        Support("3.9.15", "23.3", "24.3"),
        Support("3.9.0", "23.2", "24.2"),
    ),
)
ELIXIR = Dependent(
    "Elixir",
    "1.20",
    (
        Support("1.20", "27.0", "29"),
        Support("1.19", "26.0", "28"),
        Support("1.17", "25.0", "27"),
        Support("1.15", "24.0", "26"),
        Support("1.14.5", "23.0", "26"),
        Support("1.14", "23.0", "25"),
    ),
)
