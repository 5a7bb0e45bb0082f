def sync() -> None:
    pass
