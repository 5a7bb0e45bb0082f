// What a call must have for a narrow fault to strike it. Real bugs hide behind such traits.
#pragma once

#include <map>
#include <mutex>

#include "sim.h"

namespace sim {

class Triggers {
 public:
  // The names are those of faults.py, which has checked them and their values.
  void add(std::string name, std::string value) { wanted_.emplace(std::move(name), std::move(value)); }

  bool hold(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
    bool of_out = wanted_.count("out");
    std::vector<at::Tensor> tensors;
    for (size_t i = 0; !wanted_.empty() && i < arguments.size(); ++i) {
      if (schema.arguments()[i].is_out() != of_out) continue;
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        if (tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized()) tensors.push_back(tensor);
      });
    }
    for (const auto& wanted : wanted_) {
      const auto &name = wanted.first, &value = wanted.second;
      auto has_it = [&](const at::Tensor& tensor) { return has(tensor, name, value); };
      bool holds = name == "given" ? is_given(schema, arguments, value)
          : name == "negative-argument" ? std::any_of(arguments.begin(), arguments.end(), is_negative)
          : name == "earlier-call" ? follows_similar_call(schema, arguments)
          : std::any_of(tensors.begin(), tensors.end(), has_it);
      if (!holds) return false;
    }
    return true;
  }

 private:
  static bool has(const at::Tensor& tensor, const std::string& name, const std::string& value) {
    if (tensor.device().type() != kDevice) return name == "cpu-scalar" && tensor.dim() == 0 && !is_number(tensor);
    auto sizes = tensor.sizes();
    if (name == "out") return true;
    if (name == "strided") return !tensor.is_contiguous();
    if (name == "transposed") return !tensor.is_contiguous() && tensor.is_non_overlapping_and_dense();
    if (name == "channels-last") {
      return !tensor.is_contiguous() &&
          (tensor.is_contiguous(at::MemoryFormat::ChannelsLast) || tensor.is_contiguous(at::MemoryFormat::ChannelsLast3d));
    }
    if (name == "offset") return tensor.storage_offset() != 0;
    if (name == "empty") return tensor.numel() == 0;
    if (name == "0-dim") return tensor.dim() == 0;
    if (name == "size") return std::any_of(sizes.begin(), sizes.end(), [&](auto size) { return size > std::stod(value); });
    if (name == "elements") return tensor.numel() > std::stod(value);
    if (name == "nan") return tensor.tensor_data().isnan().any().item<bool>();
    if (name == "inf") return tensor.tensor_data().isinf().any().item<bool>();
    if (name != "value") return false;
    auto magnitudes = tensor.tensor_data().cpu().to(at::kComplexDouble).abs();
    return magnitudes.gt(std::stod(value)).logical_and(magnitudes.isfinite()).any().item<bool>();
  }

  static bool is_number(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl()->is_wrapped_number(); }

  static bool is_negative(const c10::IValue& value) {
    if (!value.isIntList()) return (value.isInt() && value.toInt() < 0) || (value.isDouble() && value.toDouble() < 0);
    auto numbers = value.toIntVector();
    return std::any_of(numbers.begin(), numbers.end(), [](auto number) { return number < 0; });
  }

  static bool is_given(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments, const std::string& name) {
    auto index = schema.argumentIndexWithName(name);
    if (!index || arguments[*index].isNone()) return false;
    const auto& given = arguments[*index];
    const auto& usual = schema.arguments()[*index].default_value();
    if (given.isTensor()) return given.toTensor().defined();
    if (usual && usual->isScalar() && given.isScalar()) return !given.toScalar().equal(usual->toScalar().toDouble());
    return !usual || c10::str(given) != c10::str(*usual);
  }

  // As a cache of compiled kernels does whose key has the tensors' forms, and lacks the other arguments.
  bool follows_similar_call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
    std::string key = schema.overload_name(), others;
    for (const auto& argument : arguments) {
      if (argument.isScalar() || argument.isIntList() || argument.isString()) others += c10::str(argument, " ");
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (is_number(tensor)) others += c10::str(c10::IValue(tensor.item()), " ");
        else if (!tensor.is_nested()) key += c10::str(tensor.scalar_type(), tensor.sizes());
      });
    }
    std::lock_guard lock(mutex_);
    return first_calls_.try_emplace(key, others).first->second != others;
  }

  std::multimap<std::string, std::string> wanted_;
  std::map<std::string, std::string> first_calls_;
  std::mutex mutex_;
};

}  // namespace sim
