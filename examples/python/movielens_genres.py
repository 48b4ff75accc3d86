"""Joins each film's genres onto MovieLens-100k's ratings, for examples/movielens_genres.toml."""

import argparse
import csv
from pathlib import Path


def records(path: Path, delimiter: str) -> list[list[str]]:
    return [line.split(delimiter) for line in path.read_text("latin-1").split("\n") if line]


def genres_by_film(folder: Path) -> dict[str, str]:
    """Such as "Action|Thriller". A film's record ends in a flag for each genre."""
    names = [name for name, _ in records(folder / "u.genre", "|")]
    films = {}
    for record in records(folder / "u.item", "|"):
        flags = zip(names, record[-len(names) :], strict=True)
        films[record[0]] = "|".join(name for name, flag in flags if flag == "1")
    return films


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the unpacked ml-100k")
    parser.add_argument("--out", type=Path, help="where to write; by default, that folder")
    arguments = parser.parse_args()
    genres = genres_by_film(arguments.folder)
    for split in ("u1.base", "u1.test"):
        with ((arguments.out or arguments.folder) / f"{split}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["user", "film", "genres", "rating"])
            for user, film, rating, _ in records(arguments.folder / split, "\t"):
                writer.writerow([user, film, genres[film], rating])


if __name__ == "__main__":
    main()
