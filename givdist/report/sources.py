"""The part of the page on the components: what each is, what it adds, and how stable it is."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from givdist.nmf.estimator import IntervalNMF
from givdist.report import source_plots
from givdist.report.blocks import Heading, Paragraph, Picture, Section, Table
from givdist.report.drawing import LONGEST_NAME, WIDE
from givdist.report.fitted import column_title
from givdist.report.profiles import Profiles, component_labels
from givdist.report.source_plots import MOST_IN_A_PROFILE, markers
from givdist.report.timeline import Timeline
from givdist.tables.text import counted, listed, short, significant

# The EPA's guide to PMF asks that a source come back in this share of the refits.
STABLE = 0.8


@dataclass(frozen=True)
class Apportionment:
    """`total` is the position of the column to apportion. It and `bootstrap` may be None."""

    model: IntervalNMF
    total: int | None
    bootstrap: Any

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles.of(self.model)

    @cached_property
    def names(self) -> list[str]:
        name = partial(source_plots.source_name, self.model, self.profiles, total=self.total)
        return [name(number) for number in range(self.model.n_components_)]

    @property
    def noun(self) -> str:
        """Components are called sources where the user has shown that they are after those."""
        apportions = self.total is not None or self.model.q_ is not None
        return "source" if apportions and self.model.scale != "log" else "component"

    @property
    def total_name(self) -> str:
        return "" if self.total is None else short(self.model.columns_[self.total], 40)

    @property
    def unstable(self) -> np.ndarray:
        matched = () if self.bootstrap is None else self.bootstrap.matched
        return np.flatnonzero(np.array(matched) < STABLE)

    def largest(self) -> str:
        if self.total is None or self.model.n_components_ == 1:
            return ""
        number = int(self.profiles.heights[:, self.total].argmax())
        return (
            f"The largest share of {self.total_name} comes from {self._mention(number)}: "
            f"{self._share(number)}."
        )

    def stability(self) -> str:
        if self.bootstrap is None:
            return ""
        rank, refits = self.model.n_components_, counted(self.bootstrap.n, "refit")
        if not len(self.unstable):
            least = self.bootstrap.matched.min()
            share = "all" if least == 1 else f"at least {least:.0%}"
            return f"Every {self.noun} came back in {share} of {refits} on resampled rows."
        labels = component_labels(self.model)
        which = listed([labels[number] for number in self.unstable], rank)
        subject = f"{self.noun.capitalize()}s {which} are unstable: each"
        if len(self.unstable) == 1:
            subject = f"{self.noun.capitalize()} {which} is unstable: it"
        elif len(self.unstable) == rank:
            subject = f"All {rank} {self.noun}s are unstable: each"
        return (
            f"{subject} came back in under {STABLE:.0%} of {refits} on resampled rows, and should "
            f"not be interpreted. Fewer {self.noun}s may suit these data."
        )

    def section(self) -> Section:
        blocks: list[Any] = []
        if self.total is not None:
            column = self.model.columns_[self.total]
            draw = partial(source_plots.source_shares, self.model, column, self.bootstrap)
            caption = f"Each {self.noun} is named by the columns that most belong to it."
            title, size = f"Shares of {self.total_name}", source_plots.shares_size(self.model)
            blocks.append(Picture.of("shares", draw, size, title, caption + self._on_ranges))
        timeline = Timeline.of(self.model.rows_[self.profiles.rows])
        numbers = range(self.model.n_components_)
        blocks += [Table("sources", list(map(self._line, numbers))), self._how_to_read(timeline)]
        for number in numbers:
            blocks += self._one(number, timeline)
        return Section(f"The {self.noun}s", blocks)

    def stability_section(self) -> Section:
        blocks: list[Any] = []
        if (starts := self.model.starts_) is not None and len(starts) > 1:
            best = int(starts["reached_best"].sum())
            doubt = " A better fit may exist, which more starts would find." if best == 1 else ""
            blocks.append(Paragraph(f"{best} of {len(starts)} starts reached the best fit.{doubt}"))
        if self.bootstrap is not None:
            size = self.bootstrap.block
            how = f"in blocks of {size} consecutive rows" if size > 1 else "one by one"
            text = (
                f"{self.stability()} The rows were resampled {how}, and each refit's {self.noun}s "
                "were matched one to one with these. The ranges show sampling error. They leave "
                "out the other rotations that fit the same data about as well."
            )
            lines = [
                {
                    self.noun.capitalize(): name,
                    "Came back in": f"{share:.0%} of refits",
                    "Verdict": "stable" if share >= STABLE else "unstable",
                }
                for name, share in zip(self.names, self.bootstrap.matched, strict=True)
            ]
            blocks += [Paragraph(text), Table("stability", lines)]
        elif self.noun == "source":
            blocks.append(Paragraph("No bootstrap was run, so the shares have no ranges."))
        return Section("How stable they are", blocks)

    @property
    def _on_ranges(self) -> str:
        if self.bootstrap is None:
            return ""
        return f" Black lines are {self.bootstrap.level:.0%} bootstrap ranges."

    def _mention(self, number: int) -> str:
        label, _, marked_by = self.names[number].partition(". ")
        is_numbered = label == str(number + 1) and marked_by
        return f"{self.noun} {label} ({marked_by})" if is_numbered else self.names[number]

    def _share(self, number: int) -> str:
        share = f"{self.profiles.heights[number, self.total]:.1%}"
        if self.bootstrap is None:
            return share
        lower, upper = (
            end.iloc[self.total, number] for end in (self.bootstrap.lower, self.bootstrap.upper)
        )
        return share if np.isnan(lower) else f"{share} ({100 * lower:.1f} to {100 * upper:.1f})"

    def _line(self, number: int) -> dict[str, str]:
        model, profiles, log = self.model, self.profiles, self.model.scale == "log"
        columns = markers(profiles, number, self.total, 5)
        heights = profiles.heights[number, columns]
        sizes = [f"×{significant(np.exp(min(h, 50)), 2)}" if log else f"{h:.0%}" for h in heights]
        names = (short(name, 40) for name in model.columns_[columns])
        line = {
            self.noun.capitalize(): component_labels(model)[number],
            "Raises most" if log else "Accounts for": ", ".join(
                f"{name}\N{NO-BREAK SPACE}{size}" for name, size in zip(names, sizes, strict=True)
            ),
        }
        if self.total is None:
            highest = model.rows_[profiles.rows[np.argsort(-profiles.scores[:, number])[:3]]]
            return line | {"Highest in": ", ".join(short(name, 40) for name in highest)}
        return line | {
            f"Share of {self.total_name}": self._share(number).replace(" ", "\N{NO-BREAK SPACE}"),
            f"Mean {column_title(model, self.total)}": significant(
                profiles.amounts[number, self.total]
            ),
        }

    def _how_to_read(self, timeline: Timeline | None) -> Paragraph:
        text = (
            f"In each profile, the bars give what the {self.noun} adds to the average row, on a "
            f"log axis, and the dots give its share of each column.{self._on_ranges}"
        )
        if self.model.scale == "log":
            text = (
                "Each row of the table is a product of these patterns. A bar is the factor by "
                "which one standard deviation of the row scores raises that column."
            )
        if timeline:
            what = "its score" if self.total is None else f"what it adds to {self.total_name}"
            text += f" Under the profile is {what}, over time"
            if len(self.profiles.rows) < len(self.model.rows_):
                text += f", in a sample of {len(self.profiles.rows):,} rows"
            text += "; grey bands stand for long pauses." if len(timeline.starts) > 1 else "."
        if self.noun == "component":
            text += " Other sets of components may fit as well, so do not read them as causes."
        return Paragraph(text)

    def _one(self, number: int, timeline: Timeline | None) -> list[Any]:
        model, name, facts = self.model, self.names[number], []
        if self.total is not None:
            facts.append(f"{self._share(number)} of {self.total_name}")
            if timeline and not model.components_[number, self.total] > 0:
                facts.append("so its score is shown over time")
        if number in self.unstable:
            facts.append(f"unstable: back in {self.bootstrap.matched.iloc[number]:.0%} of refits")
        draw = partial(source_plots.draw_profile, model, self.profiles, number, self.bootstrap)
        size = (WIDE[0], self._profile_height)
        blocks: list[Any] = [
            Heading(name, "; ".join(facts)),
            Picture.of(f"profile-{number + 1}", draw, size, f"The profile of {name}"),
        ]
        if timeline:
            draw = partial(
                source_plots.draw_series, model, self.profiles, timeline, number, self.total
            )
            size = (WIDE[0], 1.5)
            blocks.append(Picture.of(f"series-{number + 1}", draw, size, f"{name} over time"))
        return blocks

    @cached_property
    def _profile_height(self) -> float:
        """In inches, with room for the names if they must stand upright."""
        shown = self.profiles.leading_columns(slice(None), MOST_IN_A_PROFILE)
        longest = max(len(column_title(self.model, at, LONGEST_NAME)) for at in shown)
        return 1.9 + 0.055 * longest * (len(shown) * (longest + 1) > 110)
