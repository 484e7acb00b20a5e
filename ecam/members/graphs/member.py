"""A stored member that answers through its graph, and builds its torch network only if something needs that."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ecam.members.contract import Inputs, Member, MemberOutput, MemberSpec, Runner
from ecam.members.graphs.graph import PRECISIONS, Graph, compile_together
from ecam.members.graphs.providing import GraphFiles, warn_of_torch
from ecam.members.maps.scaling import rescale
from ecam.members.streams import give_torch_its_share

_building = threading.RLock()  # one member at a time, since the first also imports torch


class GraphMember:
    """It stands in for a `Member` on a CPU.

    `graph` was read from the `files` for that `precision`, and `method` is the map method that it was made for.
    """

    def __init__(
        self,
        spec: MemberSpec,
        method: str,
        precision: str,
        graph: Graph,
        files: GraphFiles,
        read_weights: Callable[[], bytes],
        restore: Callable[[], Member],
    ) -> None:
        self.spec, self.files, self.key = spec, files, graph.facts.key
        self._graphs, self._reading = {precision: graph}, threading.Lock()
        self.embedding_ignores_labels = graph.facts.embedding_ignores_labels
        self._own_map = method if "maps" in graph.outputs else None
        self._read_weights, self._restore = read_weights, restore
        self._in_torch: Member | None = None

    def graph_in(self, precision: str) -> Graph:
        """It raises a RuntimeError if there is none that OpenVINO can read."""
        if precision not in self._graphs:
            with self._reading:
                self._graphs[precision] = self._graphs.get(precision) or self._read_graph(precision)
        return self._graphs[precision]

    def _read_graph(self, precision: str) -> Graph:
        if not (content := self.files.content_for(precision)):
            raise RuntimeError("it is missing")
        try:
            graph = Graph(content)
        except ValueError as error:
            raise RuntimeError(error) from error
        if graph.facts.key != self.key:
            raise RuntimeError("it was made from another member")
        return graph

    def in_torch(self) -> Member:
        with _building:
            if self._in_torch is None:
                self._in_torch = self._restore()
            return self._in_torch

    def stored(self) -> tuple[MemberSpec, bytes]:
        """Whoever took the torch member may have changed it."""
        return (self.spec, self._read_weights()) if self._in_torch is None else self._in_torch.stored()

    def has_map(self, method: str) -> bool:
        return method == self._own_map or self.in_torch().has_map(method)

    def fits_float16(self) -> bool:
        return self.in_torch().fits_float16()

    def runner(self, device: str, precision: str) -> Runner:
        if not _graphs_run(device, precision):
            return self.in_torch().runner(device, precision)
        torch_runner = functools.cache(lambda: self.in_torch().runner(device, precision))
        failed = threading.Event()

        def by_torch(batch: Inputs, *features: NDArray[np.float32]) -> MemberOutput:
            with _building:
                run: Any = torch_runner()
            give_torch_its_share()
            return run(batch, *features)

        def by_graph(batch: Inputs) -> MemberOutput:
            graph = self.graph_in(precision)
            pixels, name = batch.by_size[self.spec.size], graph.facts.body_name
            exact = functools.partial(self.graph_in, "float32")
            features = batch.once(name and f"graph {name}", lambda: graph.run_body(pixels, precision, exact))
            outputs = graph.run_rest(features, len(pixels))
            torch_output = functools.cache(lambda: by_torch(batch, features))

            def maps(method: str, images: Sequence[int], findings: Sequence[int]) -> NDArray[np.float32]:
                if method == self._own_map:
                    return rescale(outputs["maps"][np.ix_(images, findings)])
                return torch_output().maps(method, images, findings)

            return MemberOutput(outputs["logits"], outputs["embedding"], maps, outputs.get("chest"))

        def run(batch: Inputs) -> MemberOutput:
            if not failed.is_set():
                try:
                    return by_graph(batch)
                except RuntimeError as error:
                    failed.set()
                    warn_of_torch(self.spec, "OpenVINO cannot run its graph", error)
            return by_torch(batch)

        return run


def get_ready(members: Sequence[object], device: str, precision: str) -> None:
    """Call it before the members run, in the same thread. It costs next to nothing once they are ready."""
    if _graphs_run(device, precision):
        graphs = (one._graphs.get(precision) for one in members if isinstance(one, GraphMember))
        compile_together(list(filter(None, graphs)), precision)


def _graphs_run(device: str, precision: str) -> bool:
    return device == "cpu" and precision in PRECISIONS
