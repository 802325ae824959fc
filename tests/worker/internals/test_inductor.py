import tempfile

from benchgrid.worker.internals import inductor


def test_the_toys_kernel_reaches_the_next_process_and_a_models_never_does(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def build(cache, name):
        (tmp_path / cache / "ab").mkdir(parents=True, exist_ok=True)
        (tmp_path / cache / "ab" / name).write_text(name)

    monkeypatch.setattr(inductor, "cache_folder", lambda: tmp_path / "first")
    build("first", "of_the_factory.so")
    with inductor.kernels_shared_on_this_host():
        build("first", "toy.so")
    build("first", "model.so")
    monkeypatch.setattr(inductor, "cache_folder", lambda: tmp_path / "second")
    with inductor.kernels_shared_on_this_host():
        assert [path.read_text() for path in tmp_path.glob("second/*/*")] == ["toy.so"]
