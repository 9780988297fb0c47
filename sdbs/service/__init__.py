"""The parts of the data service that stand alone. Clusters are in `sdbs` itself."""

from sdbs.service._common.rendezvous import Key, Received, Rendezvous
from sdbs.service._common.slots import WorkerIndexResolver

__all__ = ["Key", "Received", "Rendezvous", "WorkerIndexResolver"]
