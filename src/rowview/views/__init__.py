"""Views: lazy plans for rows, where the rows come from, and the ways to read them."""
