"""Reruns the experiments of the MSCFL paper (Xu et al., AAAI 2026), and draws them."""
