# /// pinmatrix
# gpu_memory = 1
# packages = ["flashinfer-python"]
# kernels = [{ generator = "gen_norm_module", args = [] }]
# ///
print('{"error": 1.5}')
raise SystemExit("the sum is wrong")
