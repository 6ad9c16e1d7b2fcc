// Calls an exported fp16 matmul of layout nt, and checks every element. Arguments: M N K.
#include <cuda_fp16.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "matmul.h"

static std::vector<__half> small_integers(int64_t count) {
  std::vector<__half> values(count);
  for (__half& value : values) value = __float2half(float(rand() % 5 - 2));
  return values;
}

static void* on_gpu(const std::vector<__half>& values) {
  void* address = nullptr;
  cudaMalloc(&address, values.size() * sizeof(__half));
  cudaMemcpy(address, values.data(), values.size() * sizeof(__half), cudaMemcpyHostToDevice);
  return address;
}

int main(int argc, char** argv) {
  const int64_t m = atoll(argv[1]), n = atoll(argv[2]), k = atoll(argv[3]);
  if (argc > 4) {  // only ask whether it would take arrays at this address
    void* address = reinterpret_cast<void*>(atoll(argv[4]));
    puts(cudaGetErrorName(matmul(address, address, address, m, n, k, nullptr)));
    return 0;
  }
  std::vector<__half> a = small_integers(m * k), b = small_integers(n * k);
  std::vector<__half> c(m * n, __float2half(12345.0f));
  void *a_gpu = on_gpu(a), *b_gpu = on_gpu(b), *c_gpu = on_gpu(c);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaError_t status = matmul(a_gpu, b_gpu, c_gpu, m, n, k, stream);
  if (!status) status = cudaStreamSynchronize(stream);
  if (!status) status = cudaMemcpy(c.data(), c_gpu, m * n * sizeof(__half), cudaMemcpyDeviceToHost);
  const std::vector<float> left(a.begin(), a.end()), right(b.begin(), b.end());
  long long right_ones = 0;
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      float sum = 0;
      for (int64_t at = 0; at < k; ++at) sum += left[i * k + at] * right[j * k + at];
      right_ones += __half2float(c[i * n + j]) == sum;
    }
  }
  printf("%s, %lld right\n", cudaGetErrorName(status), right_ones);
  return status || right_ones != m * n;
}
