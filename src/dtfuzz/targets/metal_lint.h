// Just enough of Metal to type-check Inductor's kernels as C++. Nothing here is ever run.
//
// One rule is kept strictly: float and half do not convert implicitly to bfloat. Functions take
// whatever they are given and keep its type, so that a gap here cannot look like a compiler bug.

#define kernel
#define device
#define threadgroup
#define constant const
#define HUGE_VALF __builtin_huge_valf()
#define NAN __builtin_nanf("")
#define TORCH_REPORT_ERROR(buffer, ...) lint::use(buffer, __VA_ARGS__)

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
struct half;
struct bfloat;

namespace lint {
template <class T> T value();
template <class... T> void use(T...);
template <bool> struct require {};
template <> struct require<true> { using type = int; };
template <bool Condition> using when = typename require<Condition>::type;
template <class T> constexpr bool narrow = __is_same(T, half) || __is_same(T, bfloat);
template <class T> constexpr bool real = narrow<T> || __is_same(T, float) || __is_same(T, double);

// A 16-bit float absorbs an integer, and widens to float beside any other float.
template <class A, class B> auto promote() {
  if constexpr (__is_same(A, B) || !real<B>) return value<A>();
  else if constexpr (!real<A>) return value<B>();
  else return 0.0f;
}
template <class A, class B> using promoted = decltype(promote<A, B>());
}  // namespace lint

struct half {
  half() = default;
  template <class T> half(T);
  operator float() const;
};

struct bfloat {
  bfloat() = default;
  template <class T, lint::when<!lint::real<T>> = 0> bfloat(T);
  template <class T, lint::when<lint::real<T>> = 0> explicit bfloat(T);
  operator float() const;
};

#define LINT_ARITHMETIC(op)                                                           \
  template <class A, class B, lint::when<lint::narrow<A> || lint::narrow<B>> = 0>     \
  lint::promoted<A, B> operator op(A, B);                                             \
  template <class A, class B, lint::when<lint::narrow<A>> = 0> A& operator op##=(A&, B);
LINT_ARITHMETIC(+) LINT_ARITHMETIC(-) LINT_ARITHMETIC(*) LINT_ARITHMETIC(/)
template <class T, lint::when<lint::narrow<T>> = 0> T operator-(T);

struct uint2 { uint x, y; };
struct uint3 { uint x, y, z; };
struct float3 {
  template <class... T> float3(T...);
  float x, y, z;
};

template <class To, class From> To as_type(From);

#define LINT_UNARY(name) template <class T> T name(T);
#define LINT_BINARY(name) template <class A, class B> lint::promoted<A, B> name(A, B);
#define LINT_PREDICATE(name) template <class T> bool name(T);

namespace metal {
enum class mem_flags { mem_threadgroup };
void threadgroup_barrier(mem_flags);
template <class T> struct numeric_limits { static T lowest(), max(); };

LINT_UNARY(abs) LINT_UNARY(fabs) LINT_UNARY(sign)
LINT_UNARY(ceil) LINT_UNARY(floor) LINT_UNARY(rint) LINT_UNARY(round) LINT_UNARY(trunc)
LINT_UNARY(exp) LINT_UNARY(log) LINT_UNARY(log2) LINT_UNARY(sqrt) LINT_UNARY(rsqrt)
LINT_UNARY(sin) LINT_UNARY(cos) LINT_UNARY(tan) LINT_UNARY(asin) LINT_UNARY(acos) LINT_UNARY(atan)
LINT_UNARY(sinh) LINT_UNARY(cosh) LINT_UNARY(tanh)
LINT_UNARY(asinh) LINT_UNARY(acosh) LINT_UNARY(atanh)
LINT_BINARY(min) LINT_BINARY(max) LINT_BINARY(fmod) LINT_BINARY(pow)
LINT_BINARY(atan2) LINT_BINARY(copysign) LINT_BINARY(ldexp) LINT_BINARY(frexp)
LINT_PREDICATE(isnan) LINT_PREDICATE(isinf) LINT_PREDICATE(signbit)

namespace precise { using namespace metal; }
}  // namespace metal

namespace c10::metal {
struct ErrorMessages;
template <class T> struct AtomicType {
  using type = T;
  static void atomic_add(type*, long, T);
};
template <class T> struct MaxOp {
  static T identity();
  static bool replace(T, T);
};
template <class T> using MinOp = MaxOp<T>;

LINT_UNARY(sinc) LINT_UNARY(log1p) LINT_UNARY(expm1f) LINT_UNARY(digamma) LINT_UNARY(log_gamma)
LINT_UNARY(erf) LINT_UNARY(erfc) LINT_UNARY(erfinv)
LINT_UNARY(i0) LINT_UNARY(i0e) LINT_UNARY(i1) LINT_UNARY(i1e) LINT_UNARY(spherical_bessel_j0)
LINT_UNARY(bessel_j0_forward) LINT_UNARY(bessel_j1_forward)
LINT_UNARY(modified_bessel_i0_forward) LINT_UNARY(modified_bessel_i1_forward)
LINT_BINARY(min) LINT_BINARY(max) LINT_BINARY(hypot)
LINT_BINARY(floor_divide) LINT_BINARY(remainder) LINT_BINARY(safe_mod)

#define LINT_REDUCTION(name, Result) \
  template <class T, class... Rest> Result threadgroup_##name(T*, Rest...);
LINT_REDUCTION(sum, T) LINT_REDUCTION(prod, T) LINT_REDUCTION(max, T) LINT_REDUCTION(min, T)
LINT_REDUCTION(argmax, int) LINT_REDUCTION(argmin, int)
LINT_REDUCTION(welford_reduce, float3) LINT_REDUCTION(welford_combine, float3)
float3 welford_combine(float3, float3);
}  // namespace c10::metal
