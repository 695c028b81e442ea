// Hosts the wrappers of many AOTInductor models in one library, behind the stable C interface that
// torch's model runner loads. AOTInductor's own runtime takes seconds to compile for every model.

#include <cstring>
#include <iostream>

namespace dtfuzz {

using namespace torch::aot_inductor;

// The members that a generated `run_impl` uses.
struct Model {
  virtual ~Model() = default;
  virtual void run_impl(
      AtenTensorHandle*, AtenTensorHandle*, DeviceStreamType, AOTIProxyExecutorHandle) = 0;

  int32_t device_idx_ = -1;
  std::optional<std::string> cubin_dir_;
  std::vector<ConstantHandle>* constants_ = nullptr;
  std::unique_ptr<AOTInductorModelKernelsBase> kernels_;
  size_t num_constants = 0;
  size_t num_outputs = 0;
};

Model* create(size_t number);

static std::string last_error;

}  // namespace dtfuzz

// Exported under an assembler name, as the declarations in interface.h vary between releases.
#define DTFUZZ_QUOTE(text) #text
#define DTFUZZ_SYMBOL(prefix, name) DTFUZZ_QUOTE(prefix) #name
#define DTFUZZ_EXPORT(name, ...)                                          \
  extern "C" AOTIRuntimeError dtfuzz_##name(__VA_ARGS__) __asm__(         \
      DTFUZZ_SYMBOL(__USER_LABEL_PREFIX__, name));                        \
  AOTIRuntimeError dtfuzz_##name(__VA_ARGS__)

// The runner's count of model copies is the one number that it passes on, so it picks the model.
DTFUZZ_EXPORT(
    AOTInductorModelContainerCreateWithDevice,
    dtfuzz::Model** model, size_t number, const char* device, const char*) {
  *model = dtfuzz::create(number);
  if (const char* index = std::strchr(device, ':')) {
    (*model)->device_idx_ = std::atoi(index + 1);
  }
  return AOTI_RUNTIME_SUCCESS;
}

DTFUZZ_EXPORT(AOTInductorModelContainerDelete, dtfuzz::Model* model) {
  delete model;
  return AOTI_RUNTIME_SUCCESS;
}

DTFUZZ_EXPORT(AOTInductorModelContainerGetNumOutputs, dtfuzz::Model* model, size_t* count) {
  *count = model->num_outputs;
  return AOTI_RUNTIME_SUCCESS;
}

DTFUZZ_EXPORT(AOTInductorGetLastError, const char** message) {
  *message = dtfuzz::last_error.c_str();
  return AOTI_RUNTIME_SUCCESS;
}

// The model's constants follow its inputs.
DTFUZZ_EXPORT(
    AOTInductorModelContainerRun,
    dtfuzz::Model* model, AtenTensorHandle* inputs, size_t num_inputs, AtenTensorHandle* outputs,
    size_t, void* stream, AOTIProxyExecutorHandle proxy_executor) {
  using namespace torch::aot_inductor;
  auto owners = steal_from_raw_handles_to_raii_handles(
      inputs + num_inputs - model->num_constants, model->num_constants);
  std::vector<ConstantHandle> constants;
  for (auto& owner : owners) {
    constants.emplace_back(owner.get());
  }
  model->constants_ = &constants;
  try {
    model->run_impl(inputs, outputs, reinterpret_cast<DeviceStreamType>(stream), proxy_executor);
  } catch (const std::exception& error) {
    dtfuzz::last_error = error.what();
    std::cerr << "Error: " << error.what() << '\n';
    return AOTI_RUNTIME_FAILURE;
  }
  return AOTI_RUNTIME_SUCCESS;
}
