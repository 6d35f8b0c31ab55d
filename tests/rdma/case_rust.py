"""The Rust tests that need a device."""

from case import Case


class Rust(Case):
    def test_the_verbs_wrapper(self):
        self.rust_tests(self.a, "tensorferry_verbs")

    def test_the_conformance_suite_and_the_transport(self):
        self.rust_tests(self.b, "tensorferry_transport", "rdma::")
