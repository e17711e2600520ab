"""A fingerprint: a set of clusters of one map, which keep their ids in that map's descendants."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sdrindex.arrays import normalise_l2
from sdrindex.errors import MapMismatchError, QueryError
from sdrindex.formatting import format_caption
from sdrindex.model.map import compute_grid_width

_SVG_WIDTH, _SVG_CAPTION_HEIGHT = 360, 24  # pixels


class BlendBasis(NamedTuple):
    """The part of a map that blending needs. All of an index's fingerprints share one."""

    cluster_profiles: np.ndarray  # (clusters, dimensions): each cluster in the space of profiles
    active_bit_count: int  # the number of bits set in a word's fingerprint

    def estimate_profile(self, bits: np.ndarray) -> np.ndarray:
        """Return the unit mean of the profiles of the clusters `bits`."""
        return normalise_l2(self.cluster_profiles[bits].sum(axis=0))


Basis = BlendBasis  # the name in pickles of version 0.2.0


class TransientBasis(BlendBasis):
    """A BlendBasis that pickles as None, since it has a thousand times the size of a fingerprint."""

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


class MapLineage(NamedTuple):
    """What a fingerprint needs to know about a map that has ancestors. All of an index's fingerprints share one."""

    ancestor_ids: tuple[str, ...]
    same_space_ids: tuple[str, ...]  # the ancestors that have this map's clusters and space of profiles
    positions: np.ndarray  # each cluster's grid cell, as row * width + column


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Combine fingerprints as sets, with `&`, `|`, `^` and `-`, or blend them with `+`.

    If one's map descends from the other's, the result belongs to the descendant.
    """

    bits: np.ndarray  # cluster ids, ascending
    size: int  # the map's number of clusters
    map: str  # the map's id
    words: tuple[str, ...] = ()  # those it was made from, which are left out of its neighbours
    guessed: tuple[str, ...] = ()  # those of them that were answered from their spelling
    profile: np.ndarray | None = field(default=None, repr=False)  # a unit vector; set operations have none
    basis: BlendBasis | None = field(default=None, repr=False)
    terms: tuple[Fingerprint, ...] = field(default=(), repr=False)  # of a blend, so that a + b + c weighs all alike
    notes: tuple[str, ...] = field(default=(), repr=False)  # how the query was read, where that may surprise
    lineage: MapLineage | None = field(default=None, repr=False)  # None if the map has no ancestor

    def __len__(self) -> int:
        return len(self.bits)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fingerprint):
            return False
        return (self._has_clusters_of(other.map) or other._has_clusters_of(self.map)) and np.array_equal(
            self.bits, other.bits
        )

    def __hash__(self) -> int:
        return hash(tuple(self.bits.tolist()))

    def __repr__(self) -> str:
        return f"<Fingerprint of {', '.join(self.words) or 'no word'}: {len(self)} of {self.size} bits>"

    def _repr_svg_(self) -> str:
        """Draw the bits on the map's grid, for a notebook. It needs neither the index nor matplotlib."""
        from html import escape

        width = compute_grid_width(self.size)
        scale, row_count = _SVG_WIDTH / width, -(-self.size // width)
        height = round(row_count * scale) + _SVG_CAPTION_HEIGHT
        name = format_caption(", ".join(self.words), 29) or "fingerprint"
        title = escape(f"{name}: {len(self):,} of {self.size:,} bits")
        positions = self.lineage.positions[self.bits] if self.lineage else self.bits
        cells = "".join(f"M{position % width} {position // width}h1v1h-1z" for position in positions.tolist())
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_SVG_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_SVG_WIDTH} {height}" role="img"><title>{title}</title>'
            f'<rect width="{_SVG_WIDTH}" height="{height}" fill="white"/>'
            f'<g transform="scale({scale:.4f})" shape-rendering="crispEdges">'
            f'<rect width="{width}" height="{row_count}" fill="#f6f6f4"/><path d="{cells}" fill="#0072b2"/></g>'
            f'<text x="4" y="{height - 7}" font-family="sans-serif" font-size="13" fill="#222222">{title}</text></svg>'
        )

    def __add__(self, other: Fingerprint) -> Fingerprint:
        """Blend: keep a word's number of the union's bits, by how many terms have each, then by the mean profile."""
        if not isinstance(other, Fingerprint):
            return NotImplemented
        left, right = self._align_maps(other)
        union = left | right
        if union.basis is None:
            raise QueryError("blending needs a map: pass one of the fingerprints through Index.fingerprint")
        cluster_profiles, active_bit_count = union.basis
        terms = tuple(
            term if term.profile is not None else replace(term, profile=union.basis.estimate_profile(term.bits))
            for term in (left.terms or (left,)) + (right.terms or (right,))
        )
        profile = normalise_l2(np.sum([term.profile for term in terms if term.profile is not None], axis=0))
        bits, votes = np.unique(np.concatenate([term.bits for term in terms]), return_counts=True)
        top_indices = np.lexsort((-(cluster_profiles[bits] @ profile), -votes))[:active_bit_count]
        return replace(union, bits=np.sort(bits[top_indices]), profile=profile, terms=terms)

    def __and__(self, other: Fingerprint) -> Fingerprint:
        return self._apply_set_operation(other, np.intersect1d)

    def __or__(self, other: Fingerprint) -> Fingerprint:
        return self._apply_set_operation(other, np.union1d)

    def __xor__(self, other: Fingerprint) -> Fingerprint:
        return self._apply_set_operation(other, np.setxor1d)

    def __sub__(self, other: Fingerprint) -> Fingerprint:
        return self._apply_set_operation(other, np.setdiff1d)

    def overlap(self, other: Fingerprint) -> int:
        """Count the bits that are set both here and in `other`."""
        return len(self & other)

    def cosine(self, other: Fingerprint) -> float:
        """Return the overlap with `other` over the geometric mean of the two bit counts, from 0 to 1."""
        return self.overlap(other) / math.sqrt(max(len(self) * len(other), 1))

    def jaccard(self, other: Fingerprint) -> float:
        """Return the overlap with `other` over the size of the union, from 0 to 1."""
        return self.overlap(other) / max(len(self | other), 1)

    def convert_map(self, target: Fingerprint) -> Fingerprint:
        """Return these bits under the map of `target`, or raise MapMismatchError if that map lacks their clusters.

        A profile from another word space is estimated again in the target's.
        """
        if self.map == target.map:
            return replace(self, basis=self.basis or target.basis, lineage=self.lineage or target.lineage)
        profile = self.profile
        if not (self._has_space_of(target.map) or target._has_space_of(self.map)):
            if not target._has_clusters_of(self.map):
                raise self._build_mismatch_error(target.map)
            profile = self._convert_profile(target.basis)
        terms = tuple(term.convert_map(target) for term in self.terms)
        map_fields: dict[str, Any] = {name: getattr(target, name) for name in ("size", "map", "basis", "lineage")}
        return replace(self, profile=profile, terms=terms, **map_fields)

    def check_map(self, map_id: str) -> None:
        """Raise MapMismatchError unless this is a fingerprint of exactly the map `map_id`."""
        if self.map != map_id:
            raise self._build_mismatch_error(map_id)

    def _convert_profile(self, basis: BlendBasis | None) -> np.ndarray | None:
        """Return the profile in the space of a descendant's `basis` that has about the same cosine to each cluster."""
        if self.profile is None or basis is None:
            return None
        if self.basis is None:
            return basis.estimate_profile(self.bits)
        # Cluster profiles are whitened, so the transpose stands in for the pseudo-inverse.
        return normalise_l2((self.basis.cluster_profiles @ self.profile) @ basis.cluster_profiles[: self.size])

    def _build_mismatch_error(self, map_id: str) -> MapMismatchError:
        cause = "is an older version of it" if self._has_clusters_of(map_id) else "numbers its clusters differently"
        return MapMismatchError(
            f"this fingerprint belongs to map {self.map}, and map {map_id} {cause}: "
            "get all fingerprints from the index that you query"
        )

    def _has_clusters_of(self, map_id: str) -> bool:
        """Return whether `map_id` is this fingerprint's map or one of its ancestors."""
        return map_id == self.map or (self.lineage is not None and map_id in self.lineage.ancestor_ids)

    def _has_space_of(self, map_id: str) -> bool:
        """Return whether `map_id` is an ancestor whose profiles are valid under this fingerprint's map."""
        return self.lineage is not None and map_id in self.lineage.same_space_ids

    def _align_maps(self, other: Fingerprint) -> tuple[Fingerprint, Fingerprint]:
        """Return this fingerprint and `other` under the newer of their maps."""
        target = self if self._has_clusters_of(other.map) else other
        return self.convert_map(target), other.convert_map(target)

    def _apply_set_operation(
        self, other: Fingerprint, operation: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> Fingerprint:
        if not isinstance(other, Fingerprint):
            return NotImplemented
        left, right = self._align_maps(other)
        words, guessed, notes = (
            tuple(dict.fromkeys(items))
            for items in (left.words + right.words, left.guessed + right.guessed, left.notes + right.notes)
        )
        bits = operation(left.bits, right.bits)
        basis, lineage = left.basis or right.basis, left.lineage or right.lineage
        return Fingerprint(bits, left.size, left.map, words, guessed, basis=basis, notes=notes, lineage=lineage)
