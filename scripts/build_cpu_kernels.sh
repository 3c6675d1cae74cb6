#!/usr/bin/env bash
# usage: build_cpu_kernels.sh PYTHON SDIST_DIR OUT.so
# Compiles vLLM's own AVX2 kernels. oneDNN is left out, so vLLM uses torch's linear layers.
set -euo pipefail
python=$1 source=$2/csrc out=$3
torch=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
flags=(-std=gnu++20 -O2 -DNDEBUG -w -fPIC -fopenmp -mf16c -mavx2
    -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED
    -I"$source/cpu" -I"$source" -I"$torch/include" -I"$torch/include/torch/csrc/api/include" -I"$headers")

cd "$source/cpu"
"$python" generate_cpu_attn_dispatch.py
{
    echo '#define VLLM_STANDALONE_CPU_MRV2'
    awk '/^#if defined\(__AVX512F__\) \|\| defined\(__AVX2__\) \|\| +\\/{skip=1} !skip{print} skip&&/^#endif/{skip=0}' torch_bindings.cpp
} > bindings.cpp
echo '#include <torch/all.h>' > precompiled.h
g++ "${flags[@]}" -x c++-header precompiled.h -o precompiled.h.gch

units=(cpu_attn sgl-kernels/fla cpu_fused_moe bindings block_table input_batch utils spec_decode_utils
    cpu_isa mamba_cpu sampling_kernels topk_topp_exact fp8_quant activation layernorm mla_decode
    pos_encoding dynamic_4bit_int_moe_cpu)
# Each compiler takes about 2 GB.
jobs=$(( $(nproc) < 4 ? $(nproc) : 4 ))
printf '%s\n' "${units[@]}" | xargs -P "$jobs" -I{} g++ "${flags[@]}" -include precompiled.h -c {}.cpp -o {}.o
g++ -shared -fopenmp "${units[@]/%/.o}" -L"$torch/lib" -ltorch -ltorch_cpu -lc10 -o "$out"
