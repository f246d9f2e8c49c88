// The peers of the simulations: the same algorithms in plain CUDA C. CuPy compiles this file.
typedef float3 V;
#define FN __device__ __forceinline__
#define K extern "C" __global__ void
#define THREAD(i, n)                             \
  int i = blockIdx.x * blockDim.x + threadIdx.x; \
  if (i >= (n)) return
FN V vec(float x, float y, float z) { return make_float3(x, y, z); }
FN V operator+(V a, V b) { return vec(a.x + b.x, a.y + b.y, a.z + b.z); }
FN V operator-(V a, V b) { return vec(a.x - b.x, a.y - b.y, a.z - b.z); }
FN V operator*(V a, V b) { return vec(a.x * b.x, a.y * b.y, a.z * b.z); }
FN V operator*(V a, float s) { return vec(a.x * s, a.y * s, a.z * s); }
FN float dot(V a, V b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
FN V xyz(float4 q) { return vec(q.x, q.y, q.z); }

#define SPRINGS                                                                                 \
  _Pragma("unroll") for (int a = -1; a < 2; a++)                                                \
      _Pragma("unroll") for (int b = -1; b < 2; b++) if ((a || b) && i + a >= 0 && i + a < n && \
                                                         j + b >= 0 && j + b < n)
K cloth(const V* x, const V* v, V* __restrict__ x1, V* __restrict__ v1, int n) {
  THREAD(p, n * n);
  int i = p / n, j = p % n;
  V own = x[p], f = vec(0, -9.8f, 0);
  SPRINGS {
    V d = x[p + a * n + b] - own;
    f = f + d * (400.f * (1 - sqrtf(a * a + b * b) * rsqrtf(dot(d, d))));
  }
  V s = v[p] * 0.99f + f * 0.005f;
  v1[p] = s;
  x1[p] = own + s * 0.005f;
}
// As Warp's tape would: each spring's gradient is scattered with atomics.
K cloth_back(const V* x, const V* dx1, const V* dv1, V* __restrict__ dx, V* __restrict__ dv,
             int n) {
  THREAD(p, n * n);
  int i = p / n, j = p % n;
  V own = x[p], ds = dv1[p] + dx1[p] * 0.005f, df = ds * (0.005f * 400.f), mine = dx1[p];
  SPRINGS {
    V d = x[p + a * n + b] - own, *to = dx + p + a * n + b;
    float r = rsqrtf(dot(d, d)), k = sqrtf(a * a + b * b) * r;
    V g = df * (1 - k) + d * (dot(d, df) * k * r * r);
    atomicAdd(&to->x, g.x);
    atomicAdd(&to->y, g.y);
    atomicAdd(&to->z, g.z);
    mine = mine - g;
  }
  atomicAdd(&dx[p].x, mine.x);
  atomicAdd(&dx[p].y, mine.y);
  atomicAdd(&dx[p].z, mine.z);
  dv[p] = ds * 0.99f;
}

template <bool WIDE>
FN void scatter(const V* x, const V* v, const V* affine, float4* grid, int g, int n) {
  THREAD(p, n);
  V at = x[p], s = v[p], a = affine[3 * p], b = affine[3 * p + 1], c = affine[3 * p + 2];
  int bx = at.x - 0.5f, by = at.y - 0.5f, bz = at.z - 0.5f;
  V f = at - vec(bx, by, bz), l = vec(1.5f, 1.5f, 1.5f) - f, m = f - vec(1, 1, 1),
    r = f - vec(.5f, .5f, .5f);
  V w[3] = {l * l * 0.5f, vec(.75f, .75f, .75f) - m * m, r * r * 0.5f};
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++)
      for (int k = 0; k < 3; k++) {
        float weight = w[i].x * w[j].y * w[k].z;
        V d = vec(i, j, k) - f, q = (s + vec(dot(a, d), dot(b, d), dot(c, d))) * weight;
        float4* node = grid + ((bx + i) * g + by + j) * g + bz + k;
        if (WIDE)
          asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(node), "f"(q.x),
                       "f"(q.y), "f"(q.z), "f"(weight)
                       : "memory");
        else {
          atomicAdd(&node->x, q.x);
          atomicAdd(&node->y, q.y);
          atomicAdd(&node->z, q.z);
          atomicAdd(&node->w, weight);
        }
      }
}
K p2g(const V* x, const V* v, const V* affine, float4* grid, int g, int n) {
  scatter<false>(x, v, affine, grid, g, n);
}
K p2g_wide(const V* x, const V* v, const V* affine, float4* grid, int g, int n) {
  scatter<true>(x, v, affine, grid, g, n);
}

K heat(const float* u, float* __restrict__ next, int d, int h, int w) {
  int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y, k = blockIdx.z,
      p = (k * h + i) * w + j;
  if (j >= w) return;
  next[p] = 0.4f * u[p] +
            0.1f * ((k ? u[p - h * w] : 0) + (k < d - 1 ? u[p + h * w] : 0) + (i ? u[p - w] : 0) +
                    (i < h - 1 ? u[p + w] : 0) + (j ? u[p - 1] : 0) + (j < w - 1 ? u[p + 1] : 0));
}

K lbm(const float* f, float omega, float* __restrict__ next, int h, int w) {
  THREAD(p, h * w);
  const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
  int i = p / w, j = p % w;
  float g[9], rho = 0, ux = 0, uy = 0;
  for (int d = 0; d < 9; d++) {
    g[d] = f[(d * h + (i - cy[d] + h) % h) * w + (j - cx[d] + w) % w];
    rho += g[d];
    ux += g[d] * cx[d];
    uy += g[d] * cy[d];
  }
  ux /= rho;
  uy /= rho;
  for (int d = 0; d < 9; d++) {
    float cu = 3 * (cx[d] * ux + cy[d] * uy), weight = (d == 0 ? 16.f : d < 5 ? 4.f : 1.f) / 36;
    next[d * h * w + p] =
        g[d] +
        omega * (weight * rho * (1 + cu + 0.5f * cu * cu - 1.5f * (ux * ux + uy * uy)) - g[d]);
  }
}

K gravity(const float4* bodies, V* pull, int n) {
  __shared__ float4 others[128];
  int i = blockIdx.x * 128 + threadIdx.x;
  V own = xyz(bodies[i]), total = vec(0, 0, 0);
  for (int first = 0; first < n; first += 128) {
    __syncthreads();
    others[threadIdx.x] = bodies[first + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < 128; j++) {
      V d = xyz(others[j]) - own;
      float r = rsqrtf(dot(d, d) + 0.01f);
      total = total + d * (others[j].w * r * r * r);
    }
  }
  pull[i] = total;
}

K trace(const V* boxes, const int2* children, const float4* spheres, const V* origins,
        const V* directions, float* __restrict__ depth, int n) {
  THREAD(ray, n);
  V o = origins[ray], d = directions[ray], inverse = vec(1 / d.x, 1 / d.y, 1 / d.z);
  int stack[32], top = 1;
  float best = 4;
  stack[0] = 0;
  while (top > 0) {
    int node = stack[--top];
    V a = (boxes[2 * node] - o) * inverse, b = (boxes[2 * node + 1] - o) * inverse;
    if (fmaxf(fmaxf(fminf(a.x, b.x), fminf(a.y, b.y)), fmaxf(fminf(a.z, b.z), 0)) >
        fminf(fminf(fmaxf(a.x, b.x), fmaxf(a.y, b.y)), fminf(fmaxf(a.z, b.z), best)))
      continue;
    int2 c = children[node];
    if (c.x < 0) {
      float4 s = spheres[~c.x];
      V to = xyz(s) - o;
      float along = dot(to, d);
      V off = to - d * along;
      float gap = s.w * s.w - dot(off, off);
      if (gap > 0 && along > sqrtf(gap)) best = fminf(best, along - sqrtf(gap));
    } else {
      stack[top++] = c.y;
      stack[top++] = c.x;
    }
  }
  depth[ray] = best;
}

template <int N>
FN void spd(const float* a, const float* b, float* x) {
  __shared__ float m[N][N + 1], y[N];
  int t = threadIdx.x;
  for (int r = 0; r < N; r++) m[r][t] = a[(blockIdx.x * N + r) * N + t];
  float mine = b[blockIdx.x * N + t];
  __syncthreads();
  for (int k = 0; k < N; k++) {
    float s = m[t][k];
    for (int j = 0; j < k; j++) s -= m[t][j] * m[k][j];
    y[t] = s;
    __syncthreads();
    if (t >= k) m[t][k] = s * rsqrtf(y[k]);
    __syncthreads();
  }
  for (int k = 0; k < N; k++) {
    if (t == k) y[k] = mine /= m[k][k];
    __syncthreads();
    if (t > k) mine -= m[t][k] * y[k];
  }
  __syncthreads();
  for (int k = N - 1; k >= 0; k--) {
    if (t == k) y[k] = mine /= m[k][k];
    __syncthreads();
    if (t < k) mine -= m[k][t] * y[k];
  }
  x[blockIdx.x * N + t] = mine;
}
K spd32(const float* a, const float* b, float* x) { spd<32>(a, b, x); }
K spd64(const float* a, const float* b, float* x) { spd<64>(a, b, x); }

FN float2 cmul(float2 a, float2 b) {
  return make_float2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}
// Stockham's radix 2 in shared memory, by 256 threads. Ten steps leave the result where the input
// was.
FN void fft1024(float2 (*s)[1024], float sign) {
  __syncthreads();
#pragma unroll
  for (int step = 0; step < 10; step++) {
    int half = 512 >> step;
    for (int t = threadIdx.x; t < 512; t += 256) {
      int p = t / half, from = p * 2 * half + t % half;
      float2 w, e = s[step & 1][from];
      sincospif(sign * p / (1 << step), &w.y, &w.x);
      float2 o = cmul(s[step & 1][from + half], w);
      s[~step & 1][t] = make_float2(e.x + o.x, e.y + o.y);
      s[~step & 1][t + 512] = make_float2(e.x - o.x, e.y - o.y);
    }
    __syncthreads();
  }
}
#define EACH for (int t = threadIdx.x; t < 1024; t += 256)
K fft(const float2* x, float2* y) {
  __shared__ float2 s[2][1024];
  EACH s[0][t] = x[blockIdx.x * 1024 + t];
  fft1024(s, -1);
  EACH y[blockIdx.x * 1024 + t] = s[0][t];
}
