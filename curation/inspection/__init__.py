"""The public names of the queries in docs/recipes.md."""
