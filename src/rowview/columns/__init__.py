"""Steps that prepare ordinary columns: keys, scaling, filling, joining and casting."""
