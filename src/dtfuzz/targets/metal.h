// Enough of Metal to build torch's c10/metal headers, and Inductor's kernels, as C++.
//
// One rule is kept strictly: float and half do not convert implicitly to bfloat. Functions take
// whatever they are given, so that a gap here cannot look like a compiler bug. They compute in
// fp64 and return a float, which is at least as exact as a GPU.

#define __METAL__
#define __METAL_VERSION__ 400
#define kernel
#define device
#define thread
#define threadgroup
#define constant
#define HUGE_VALF __builtin_huge_valf()
#define INFINITY HUGE_VALF
#define NAN __builtin_nanf("")
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define M_E_F 2.71828182845904523536f
#define M_LN2_F 0.693147180559945309417f
#define M_PI_F 3.14159265358979323846f
#define M_PI_2_F 1.57079632679489661923f
#define M_PI_4_F 0.785398163397448309616f
#define M_1_PI_F 0.318309886183790671538f
#define M_2_PI_F 0.636619772367581343076f
#define M_2_SQRTPI_F 1.12837916709551257390f
#define M_SQRT2_F 1.41421356237309504880f
#define M_SQRT1_2_F 0.707106781186547524401f
#define TORCH_REPORT_ERROR(buffer, ...) (sim::use(buffer, __VA_ARGS__), sim_fail(sim::reported))

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
using size_t = ulong;
using int8_t = signed char;
using uint8_t = uchar;
using int16_t = short;
using uint16_t = ushort;
using int32_t = int;
using uint32_t = uint;
using int64_t = long;
using uint64_t = ulong;
struct half;
struct bfloat;

// Defined in metal_threads.cpp.
extern "C" {
[[noreturn]] void sim_fail(int why);
void sim_barrier();
// Waits for the rest of the SIMD group. Gives each lane's bits, and which lanes took part.
const ulong* sim_exchange(ulong bits, uint* lane, uint* active);
}

template <class To, class From> To as_type(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

namespace metal {
template <bool, class T> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool Condition, class T = void> using enable_if_t = typename enable_if<Condition, T>::type;
template <class T, class... Any> constexpr bool is_same_v = (__is_same(const T, const Any) || ...);
template <class T> constexpr bool is_floating_point_v = is_same_v<T, half, bfloat, float, double>;
template <class T> constexpr bool is_unsigned_v = is_same_v<T, bool, uchar, ushort, uint, ulong>;
template <class T>
constexpr bool is_integral_v = is_unsigned_v<T> || is_same_v<T, char, int8_t, short, int, long>;
template <class T> constexpr bool is_scalar_v = is_floating_point_v<T> || is_integral_v<T>;
template <class T> constexpr bool is_signed_v = is_scalar_v<T> && !is_unsigned_v<T>;
template <class T> T declval();
}  // namespace metal

namespace sim {
enum { out_of_bounds = 1, reported };
template <class... T> void use(T...) {}
template <bool Condition> using when = metal::enable_if_t<Condition, int>;
template <class T> constexpr bool narrow = metal::is_same_v<T, half, bfloat>;
template <class T> constexpr bool real = metal::is_floating_point_v<T>;
template <class... T> constexpr bool scalar = (metal::is_scalar_v<T> && ...);

// A 16-bit float absorbs an integer, and widens to float beside any other float.
template <class A, class B> auto promote() {
  if constexpr (__is_same(A, B) || (real<A> && !real<B>)) return A();
  else if constexpr (real<A> != real<B>) return B();
  else if constexpr (real<A>) return 0.0f;
  else return A() + B();
}
template <class A, class B> using promoted = decltype(promote<A, B>());

inline ushort to_half(float x) {
  float size = __builtin_fabsf(x);
  int exponent = size < 0x1p-14f ? -14 : (as_type<int>(size) >> 23) - 127;
  int bits = x != x ? 0x7e00 : size >= 65520 ? 0x7c00
      : (exponent + 14 << 10) + int(__builtin_rintf(__builtin_ldexpf(size, 10 - exponent)));
  return bits | (as_type<uint>(x) >> 16 & 0x8000);
}
inline float from_half(uint bits) {
  float size = as_type<float>((bits & 0x7fff) << 13) * 0x1p112f;
  return as_type<float>(as_type<uint>(size) | (size >= 65536 ? 0x7f800000 : 0) | bits >> 15 << 31);
}
inline ushort to_bfloat(float x) {
  uint bits = as_type<uint>(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// What the launcher passes for a parameter: an address, and the bytes of its storage around it.
struct argument {
  char* data;
  long low, high;
};
template <class T> struct buffer : argument {
  T& operator[](long index) const {
    long offset = index * long(sizeof(T));
    if (offset < low || offset + long(sizeof(T)) > high) sim_fail(out_of_bounds);
    return *reinterpret_cast<T*>(data + offset);
  }
  template <class I, when<!real<I>> = 0> T& operator[](I index) const { return (*this)[long(index)]; }
  template <class I, when<real<I>> = 0> T& operator[](I) const = delete;
};
}  // namespace sim

struct half {
  ushort bits;
  half() = default;
  template <class T, sim::when<sim::scalar<T>> = 0> half(T x) : bits(sim::to_half(x)) {}
  operator float() const { return sim::from_half(bits); }
};

struct bfloat {
  ushort bits;
  bfloat() = default;
  template <class T, sim::when<metal::is_integral_v<T>> = 0> bfloat(T x) : bits(sim::to_bfloat(x)) {}
  template <class T, sim::when<sim::real<T>> = 0> explicit bfloat(T x) : bits(sim::to_bfloat(x)) {}
  operator float() const { return as_type<float>(uint(bits) << 16); }
};
template <class T, sim::when<sim::narrow<T>> = 0> T operator-(T x) { return T(-float(x)); }

namespace sim {
template <class T, int N> struct fields;
template <class T> struct fields<T, 2> { T x, y; };
template <class T> struct fields<T, 3> { T x, y, z; };
template <class T> struct fields<T, 4> { T x, y, z, w; };
template <class T, int N> struct vec : fields<T, N> {
  vec() = default;
  template <class U, when<scalar<U>> = 0> vec(U all) { for (int n = 0; n < N; ++n) (*this)[n] = T(all); }
  template <class U> explicit vec(vec<U, N> other) { for (int n = 0; n < N; ++n) (*this)[n] = T(other[n]); }
  template <class... U, when<sizeof...(U) == N> = 0> constexpr vec(U... each) : fields<T, N>{T(each)...} {}
  T& operator[](int n) { return (&this->x)[n]; }
  vec operator-() const { vec all = *this; for (int n = 0; n < N; ++n) all[n] = -all[n]; return all; }
  vec<T, 2>& last_two() { return reinterpret_cast<vec<T, 2>&>(this->z); }
};
}  // namespace sim
#define zw last_two()
#define SIM_VECTORS(T) \
  using T##2 = sim::vec<T, 2>; using T##3 = sim::vec<T, 3>; using T##4 = sim::vec<T, 4>;
SIM_VECTORS(float) SIM_VECTORS(half) SIM_VECTORS(bfloat)
SIM_VECTORS(short) SIM_VECTORS(int) SIM_VECTORS(uint) SIM_VECTORS(long)

#define SIM_ARITHMETIC(op)                                                                     \
  template <class A, class B, sim::when<(sim::narrow<A> || sim::narrow<B>) && sim::scalar<A, B>> = 0> \
  auto operator op(A a, B b) {                                                                 \
    using T = sim::promoted<A, B>;                                                             \
    return T(float(T(a)) op float(T(b)));                                                      \
  }                                                                                            \
  template <class T, int N, class B> auto operator op(sim::vec<T, N> a, B b) {                 \
    for (int n = 0; n < N; ++n) a[n] = a[n] op sim::vec<T, N>(b)[n];                           \
    return a;                                                                                  \
  }                                                                                            \
  template <class A, class T, int N, sim::when<sim::scalar<A>> = 0>                            \
  auto operator op(A a, sim::vec<T, N> b) { return sim::vec<T, N>(a) op b; }                   \
  template <class A, class B, sim::when<__is_class(A)> = 0>                                    \
  A& operator op##=(A& a, B b) { return a = A(a op b); }
SIM_ARITHMETIC(+) SIM_ARITHMETIC(-) SIM_ARITHMETIC(*) SIM_ARITHMETIC(/)

namespace metal {
using sim::vec;
template <class T, size_t N> struct array {
  T items[N];
  constexpr T& operator[](size_t n) { return items[n]; }
  constexpr const T& operator[](size_t n) const { return items[n]; }
};

template <class T> struct numeric_limits {
  static constexpr T max() {
    if constexpr (is_same_v<T, half>) return 65504;
    else if constexpr (sim::real<T>) return T(is_same_v<T, bfloat> ? 0x1.fep127f : FLT_MAX);
    else return T(~0ul >> (64 - 8 * sizeof(T) + is_signed_v<T>));
  }
  static constexpr T lowest() { return is_signed_v<T> ? T(-max() - !sim::real<T>) : T(0); }
  static constexpr T min() { return sim::real<T> ? T(is_same_v<T, half> ? 0x1p-14f : FLT_MIN) : lowest(); }
  static constexpr T epsilon() { return T(!sim::narrow<T> ? FLT_EPSILON : is_same_v<T, half> ? 0x1p-10f : 0x1p-7f); }
  static constexpr T infinity() { return T(INFINITY); }
  static constexpr T quiet_NaN() { return T(NAN); }
};

#define SIM_UNARY_AS(name, formula) inline float name(double x) { return formula; }
#define SIM_UNARY(name) SIM_UNARY_AS(name, __builtin_##name(x))
#define SIM_BINARY(name) inline float name(float a, float b) { return __builtin_##name(a, b); }
SIM_UNARY(fabs) SIM_UNARY(ceil) SIM_UNARY(floor) SIM_UNARY(rint) SIM_UNARY(round) SIM_UNARY(trunc)
SIM_UNARY(exp) SIM_UNARY(exp2) SIM_UNARY(exp10) SIM_UNARY(log) SIM_UNARY(log2) SIM_UNARY(log10)
SIM_UNARY(sin) SIM_UNARY(cos) SIM_UNARY(tan) SIM_UNARY(asin) SIM_UNARY(acos) SIM_UNARY(atan)
SIM_UNARY(sinh) SIM_UNARY(cosh) SIM_UNARY(tanh) SIM_UNARY(asinh) SIM_UNARY(acosh) SIM_UNARY(atanh)
SIM_UNARY(sqrt) SIM_UNARY_AS(rsqrt, 1 / __builtin_sqrt(x))
SIM_UNARY_AS(sign, x != x ? 0 : x == 0 ? x : __builtin_copysign(1, x))
SIM_UNARY_AS(fract, __builtin_fmin(x - __builtin_floor(x), 0x1.fffffep-1f))
SIM_UNARY_AS(sinpi, __builtin_sin(__builtin_remainder(x, 2) * __builtin_acos(-1)))
SIM_UNARY_AS(cospi, __builtin_cos(__builtin_remainder(x, 2) * __builtin_acos(-1)))
SIM_UNARY_AS(tanpi, __builtin_tan(__builtin_remainder(x, 1) * __builtin_acos(-1)))
SIM_BINARY(fmod) SIM_BINARY(pow) SIM_BINARY(atan2) SIM_BINARY(copysign) SIM_BINARY(ldexp)
SIM_BINARY(fmin) SIM_BINARY(fmax)
inline float nextafter(float a, float b) { return __builtin_nextafterf(a, b); }
inline float divide(float a, float b) { return a / b; }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float frexp(float x, int& exponent) { return __builtin_frexpf(x, &exponent); }
inline float sincos(float x, float& cosine) { return cosine = cos(x), sin(x); }
inline bool isnan(float x) { return x != x; }
inline bool isinf(float x) { return __builtin_isinf(x); }
inline bool isfinite(float x) { return __builtin_isfinite(x); }
inline bool isunordered(float a, float b) { return a != a || b != b; }
inline bool signbit(float x) { return __builtin_signbit(x); }
inline int ctz(ulong x) { return x ? __builtin_ctzl(x) : 64; }
inline uint clz(uint x) { return x ? __builtin_clz(x) : 32; }
inline uint mulhi(uint a, uint b) { return ulong(a) * b >> 32; }
template <class T> T select(T a, T b, bool second) { return second ? b : a; }
template <class V> auto dot(V a, V b) { return a.x * b.x + a.y * b.y; }
template <class T> auto abs(T x) { if constexpr (sim::real<T>) return T(fabs(x)); else return T(x < 0 ? -x : x); }
inline float2 abs(float2 v) { return {fabs(v.x), fabs(v.y)}; }
#define SIM_EXTREME(name, op)                                                         \
  template <class A, class B> auto name(A a, B b) {                                   \
    if constexpr (sim::real<A> || sim::real<B>) return __builtin_f##name##f(a, b);    \
    else return sim::promoted<A, B>(a op b ? a : b);                                  \
  }
SIM_EXTREME(min, <) SIM_EXTREME(max, >)
template <class T, class A, class B> T clamp(T x, A low, B high) { return T(min(max(x, low), high)); }

// One thread runs at a time.
enum memory_order { memory_order_relaxed };
template <class T> struct atomic { T value; };
template <class T> T atomic_load_explicit(atomic<T>* at, memory_order) { return at->value; }
template <class T, class U> T atomic_fetch_add_explicit(atomic<T>* at, U more, memory_order) {
  T old = at->value;
  return at->value += more, old;
}
template <class T, class U>
bool atomic_compare_exchange_weak_explicit(atomic<T>* at, T*, U next, memory_order, memory_order) {
  return at->value = next, true;
}

enum class mem_flags { mem_none, mem_device, mem_threadgroup };
inline void threadgroup_barrier(mem_flags) { sim_barrier(); }

// A lane that takes no part reads as zero, as c10/metal/reduction_utils.h says of Apple's GPUs.
template <class T> struct lanes {
  uint own, active;
  const ulong* bits;
  lanes(T value) { bits = sim_exchange(as_type<ulong>(value), &own, &active); }
  T operator[](uint lane) const { return as_type<T>(bits[lane]); }
};
#define SIM_ACROSS_LANES(name, formula)                   \
  template <class T> T name(T a) {                        \
    lanes<T> all(a);                                      \
    a = all[ctz(all.active)];                             \
    for (uint rest = all.active; rest &= rest - 1;) {     \
      T b = all[ctz(rest)];                               \
      a = T(formula);                                     \
    }                                                     \
    return a;                                             \
  }
SIM_ACROSS_LANES(simd_sum, a + b) SIM_ACROSS_LANES(simd_product, a * b)
SIM_ACROSS_LANES(simd_min, min(a, b)) SIM_ACROSS_LANES(simd_max, max(a, b))
SIM_ACROSS_LANES(simd_or, a | b) SIM_ACROSS_LANES(simd_any, a || b) SIM_ACROSS_LANES(simd_all, a && b)
inline ulong simd_ballot(bool vote) { return simd_or(ulong(vote) << lanes<bool>(vote).own); }
template <class T> T simd_broadcast(T value, ushort lane) { return lanes<T>(value)[lane % 32]; }
template <class T> T simd_shuffle_and_fill_down(T value, T fill, ushort delta) {
  lanes<T> all(value);
  return all.own + delta < 32 ? all[all.own + delta] : fill;
}

namespace precise { using namespace metal; }
namespace fast { using namespace metal; }
}  // namespace metal
using metal::threadgroup_barrier;

namespace c10::metal { struct ErrorMessages; }
#include <c10/metal/utils.h>
#include <c10/metal/atomic.h>
#include <c10/metal/random.h>
#include <c10/metal/reduction_utils.h>
#include <c10/metal/special_math.h>

// In a kernel it declares shared memory, and one group runs at a time.
#undef threadgroup
#define threadgroup static
