"""A table of molecules as SMILES, read by RDKit into a batch of graphs whose nodes are atoms."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, unchunked
from attendant.graphs.attributes import Nodes
from attendant.graphs.cells import as_text
from attendant.graphs.columns import find_column
from attendant.graphs.graph import Graph, adjacency_of
from attendant.graphs.nouns import names_ids, words_of
from attendant.graphs.options import GivenType, ReadOptions, SizeLimits
from attendant.graphs.readers.headers import first_row, with_header
from attendant.graphs.tables import ID_KEYS, Table, id_columns, known_column, known_endpoints

COST = 40
"""How many times longer a byte of SMILES takes to read than a byte of a table."""
LONGEST = 3000
"""RDKit takes time, and stack, that grow faster than a molecule's size."""
GRAPH_COLUMN = "molecule"
RADIUS = 2
IGNORE: GivenType = "ignore"
ATOM_COLUMNS: dict[str, GivenType] = {
    "atom.element": "category",
    "atom.hydrogens": "number",
    "atom.charge": "number",
    "atom.aromatic": "number",
    "atom.in_ring": "number",
    "atom.environments": "list",
    "molecule.weight": "number",
    "molecule.logp": "number",
    "molecule.polar_surface": "number",
    "molecule.donors": "number",
    "molecule.acceptors": "number",
    "molecule.rotatable_bonds": "number",
}
"""`environments` are the Morgan identifiers of what lies within `RADIUS` bonds of the atom."""


def smiles_column(table: Table, options: ReadOptions) -> str | None:
    """Return the column of SMILES, if this is a table of molecules."""
    names = table.names if table.named else first_row(table)
    if options.smiles_column is not None:
        return find_column(names, options.smiles_column, "smiles_column")
    if known_endpoints(names) or options.source_column or options.target_column:
        return None
    found = [name for name in names if "smiles" in words_of(name)]
    if len(found) > 1:
        fault = f"{table.name} has several columns of SMILES, {quote_all(found)}"
        raise GraphError(
            f"{fault}; set smiles_column", param="smiles_column", code="ambiguous_columns"
        )
    return next(iter(found), None)


def molecules_of(smiles: Sequence[str], limits: SizeLimits) -> Graph:
    """Read a list of molecules, which are named by their positions. An invalid one is an error."""
    table, warnings = (
        Table(pa.table({"smiles": pa.array(smiles, TEXT)}), "smiles", "item"),
        Warnings(),
    )
    graph = read_molecules(table, "smiles", ReadOptions(), limits, warnings)
    if warnings:
        valid = set(graph.graph_membership()[0].to_pylist())
        first = next(place for place in range(len(smiles)) if str(place) not in valid)
        fault = f"smiles[{first}] is no valid SMILES: {quote(smiles[first])}"
        raise GraphError(fault, param="smiles", code="invalid_smiles")
    return graph


def read_molecules(
    table: Table, column: str, options: ReadOptions, limits: SizeLimits, warnings: Warnings
) -> Graph:
    """The table's other columns go to each atom. They have the type `ignore`, unless given one."""
    if not table.named:
        names = [name or str(place) for place, name in enumerate(first_row(table))]
        table = with_header(table, names, warnings)
    atoms: list[tuple[object, ...]] = []
    bonds: list[tuple[int, int]] = []
    sizes = np.zeros(len(table), int)
    for row, molecule in _parsed(unchunked(as_text(table.cells[column]))):
        first, sizes[row] = len(atoms), molecule.GetNumAtoms()
        bonds += [
            (first + b.GetBeginAtomIdx(), first + b.GetEndAtomIdx()) for b in molecule.GetBonds()
        ]
        atoms += _atom_rows(molecule)
        limits.check(nodes=len(atoms), edges=len(bonds))
    if len(invalid := np.flatnonzero(sizes == 0)) or not atoms:
        example = f"such as {table.where(invalid[0])}" if len(invalid) else "as it has no rows"
        if not atoms:
            raise GraphError(f"{table.name} has no valid SMILES, {example}", code="invalid_smiles")
        warnings.add(
            "invalid_smiles",
            f"rows without valid SMILES were left out: {len(invalid):,}, {example}",
        )

    owners = np.repeat(np.arange(len(table)), sizes)
    molecule_ids = _molecule_ids(table, column, options).take(owners)
    places = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
    ids = [f"{name}.{place}" for name, place in zip(molecule_ids.to_pylist(), places, strict=True)]
    own = {name: table.cells[name].take(owners) for name in table.names if name != column}
    columns = own | dict(zip(ATOM_COLUMNS, map(_cells, zip(*atoms, strict=True)), strict=True))
    nodes = Nodes(
        ids=pa.array(ids, TEXT),
        table=pa.table(columns | {GRAPH_COLUMN: molecule_ids}).combine_chunks(),
        decimal_comma=table.decimal_comma,
        types=dict.fromkeys(own, IGNORE) | ATOM_COLUMNS,
    )
    ends = np.array(bonds, np.int32).reshape(-1, 2).T
    edges = adjacency_of(ends[0], ends[1], np.ones(len(bonds), np.float32), len(nodes))
    graph = Graph(nodes, edges + edges.T, False, GRAPH_COLUMN, molecules=True)
    return graph.with_types(options.column_types)


def _parsed(smiles: Cells) -> Iterator[tuple[int, Any]]:
    """Yield each valid molecule with its row."""
    try:
        from rdkit import Chem, rdBase
    except ImportError:
        raise GraphError(
            "reading SMILES needs RDKit; on the server, run pip install 'attendant[molecules]'",
            code="missing_extra",
        ) from None
    with rdBase.BlockLogs():
        for row, text in enumerate(smiles.to_pylist()):
            if text and len(text) <= LONGEST and (molecule := Chem.MolFromSmiles(text)):
                yield row, molecule


def _atom_rows(molecule: Any) -> list[tuple[object, ...]]:
    """Return the `ATOM_COLUMNS` of each atom."""
    from rdkit.Chem import rdFingerprintGenerator, rdMolDescriptors

    fingerprints, descriptors = rdFingerprintGenerator, rdMolDescriptors
    (details := fingerprints.AdditionalOutput()).AllocateAtomToBits()
    generator = fingerprints.GetMorganGenerator(radius=RADIUS)
    generator.GetSparseCountFingerprint(molecule, additionalOutput=details)
    whole = (
        descriptors.CalcExactMolWt(molecule),
        descriptors.CalcCrippenDescriptors(molecule)[0],
        descriptors.CalcTPSA(molecule),
        descriptors.CalcNumHBD(molecule),
        descriptors.CalcNumHBA(molecule),
        descriptors.CalcNumRotatableBonds(molecule),
    )
    return [
        (
            atom.GetSymbol(),
            atom.GetTotalNumHs(),
            atom.GetFormalCharge(),
            int(atom.GetIsAromatic()),
            int(atom.IsInRing()),
            ";".join(map("{:x}".format, environments)),
            *whole,
        )
        for atom, environments in zip(molecule.GetAtoms(), details.GetAtomToBits(), strict=True)
    ]


def _cells(values: tuple[object, ...]) -> Cells:
    return pa.array(values, TEXT if isinstance(values[0], str) else None)


def _molecule_ids(table: Table, smiles: str, options: ReadOptions) -> Cells:
    """Use the column of ids or names if each row has its own, or else the row's position."""
    for name in id_columns(table, options):
        ids = unchunked(as_text(table.cells[name]))
        is_named = options.id_column or names_ids(name) or known_column([name], (*ID_KEYS, "num"))
        if name != smiles and is_named and len(ids.drop_null().unique()) == len(ids):
            return ids
    if options.id_column is not None:
        fault = f"the column {quote(options.id_column)} has repeats or gaps, so it is no id"
        raise GraphError(fault, param="id_column")
    return as_text(pa.array(np.arange(len(table))))
