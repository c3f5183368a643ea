"""Encoded images that are not loose local files: in archives, shards, Arrow tables and object stores."""
