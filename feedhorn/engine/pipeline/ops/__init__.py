"""Operation records: what a recognised transform does. Each draws its parameters apart from applying them."""
