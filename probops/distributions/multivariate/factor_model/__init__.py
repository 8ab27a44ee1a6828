"""Normals and t's whose matrix was passed as ``diag(d) + u @ u.T``, which have quicker ways."""
