// For one query, with a prime for a tangent, x the products q k, s the logits with the sink among
// them, D dropout's factors, and dO and dL the results' gradients:
//
//   forward and backward            their tangents
//   s = f(x) + bias                 s' = f_x x' + bias'
//   L = log sum exp s               L' = sum p s'
//   p = exp(s - L)                  p' = p (s' - L')
//   O = sum p D v                   O' = sum D (p' v + p v')
//   g = D dO v                      g' = D dO v'
//   delta = dO O - dL               delta' = dO O'
//   ds = p (g - delta)              ds' = p' (g - delta) + p (g' - delta')
//   dx = f_x ds                     dx' = f_x ds' + f_xx x' ds
//   dq = sum dx k                   dq' = sum dx' k + dx k'
//   dk += dx q                      dk' += dx' q + dx q'
//   dv += p D dO                    dv' += p' D dO

#include "runtime/reference/tangent_reference.hpp"

#include <algorithm>
#include <cmath>

namespace attnjit::reference {
namespace {

constexpr double kLeastWeight = 0x1p-125;  // below which an exponential in f32 may be zero
constexpr double kFewRoundings = 0x1p-21;  // in f32

Expected weight_of(double exact, const Softmax& softmax) {
  return rounded({exact}, softmax.weight_error, kLeastWeight);
}

}  // namespace

TangentReference::TangentReference(const Inputs& inputs, const Tensors& outputs, Operands& operands,
                                   Tally& tally)
    : inputs_(inputs),
      outputs_(outputs),
      call_(operands),
      tally_(tally),
      out_(outputs.at("out")),
      q_(inputs.find("tangent_q"), operands.q.columns),
      k_(inputs.find("tangent_k"), operands.k.columns),
      v_(inputs.find("tangent_v"), operands.v.columns),
      bias_(inputs.find("tangent_bias")),
      sinks_(inputs.find("tangent_sinks")) {}

void TangentReference::add_query(const Row& row, const Softmax& softmax) {
  const Query query = query_of(row, softmax);
  const Centring centring = centring_of(query);
  add_lse_tangent(query, centring);
  add_out_tangent(query, centring);
  if (call_.grad_out) add_gradient_tangents(query);
}

TangentReference::Logit TangentReference::logit_of(const Row& row, const Softmax& softmax,
                                                   const VisibleKey& key) {
  const Vector& q = call_.q.row(call_.q.start(row));
  const Vector& k = call_.k.row(key.k_start);
  const ScoreDerivatives f = call_.scorer.derivatives(dot(q, k));
  Expected product_tangent = dot(q_.row(call_.q.start(row)), k) + dot(q, k_.row(key.k_start));
  product_tangent.allowance *= call_.scorer.product_error();
  const double of_bias =
      bias_ != nullptr ? bias_->get(call_.scorer.index_in(*bias_, row, key.key)) : 0;
  return {.key = &key,
          .weight = weight_of(key.weight, softmax),
          .tangent = rounded(f.first * product_tangent + Expected{of_bias}, 0x1p-23),
          .slope = f.first,
          .slope_tangent = f.second * product_tangent};
}

TangentReference::Query TangentReference::query_of(const Row& row, const Softmax& softmax) {
  Query query{row};
  for (const VisibleKey& key : softmax.keys) {
    if (key.score.value != -HUGE_VAL) query.keys.push_back(logit_of(row, softmax, key));
  }
  query.sink.weight = weight_of(softmax.sink_weight, softmax);
  if (sinks_ != nullptr && softmax.sink_weight != 0) query.sink.tangent = {sinks_->get(row.head)};
  query.lse_tangent = softmax.sink_weight * query.sink.tangent.value;
  for (const Logit& own : query.keys) query.lse_tangent += own.weight.value * own.tangent.value;

  query.out.resize(out_.columns);
  query.out_tangent.resize(out_.columns);
  for (const Logit& own : query.keys) {
    const double weight = own.key->kept * own.weight.value;
    const Vector& v = call_.v.row(own.key->v_start);
    const Vector& v_tangent = v_.row(own.key->v_start);
    for (Index c = 0; c < out_.columns; ++c) {
      query.out[c] += weight * v[c];
      query.out_tangent[c] +=
          weight * ((own.tangent.value - query.lse_tangent) * v[c] + v_tangent[c]);
    }
  }
  // Tensor cores cut a sum short at each of two products for every 16 keys.
  query.summing = call_.scorer.product_error() + 0x1p-26 * static_cast<double>(query.keys.size());
  return query;
}

// In one pass over the keys, L' is known only at the end. A kernel takes p (s' - m) for some
// weighted mean m of the keys' s', and makes up for L' - m afterwards. It may not take m = 0, since
// then a part that all of a row's s' have in common would swamp the rest.
TangentReference::Centring TangentReference::centring_of(const Query& query) const {
  const double negligible = call_.dtype == DType::f32 ? 0x1p-26 : 0x1p-16;
  Centring centring;
  double key_share = 0;
  for (const Logit& own : query.keys) {
    if (own.weight.value < kLeastWeight / 4) continue;
    const double distance = std::abs(own.tangent.value - query.lse_tangent);
    centring.distance = std::max(centring.distance, distance + own.tangent.allowance);
    key_share += own.weight.value;
    if (own.weight.value < 2 * negligible) centring.stale_weight += own.weight.value;
  }
  if (key_share < 0x1p-90) centring.distance += std::abs(query.lse_tangent);  // there is no mean
  centring.stale_weight = std::min(centring.stale_weight, 2 * negligible * key_share);
  return centring;
}

void TangentReference::add_lse_tangent(const Query& query, const Centring& centring) {
  const Expected centre{query.lse_tangent, centring.distance};
  double allowance = 2 * centring.distance * centring.stale_weight;
  const auto add = [&](const Logit& own) {
    const Expected centred = own.tangent - centre;
    const double size = std::abs(centred.value) + centred.allowance;
    allowance += (own.weight.allowance + query.summing * own.weight.value) * size +
                 own.weight.value * own.tangent.allowance;
  };
  std::for_each(query.keys.begin(), query.keys.end(), add);
  add(query.sink);
  tally_.set("tangent_lse", call_.lse_index(query.row),
             {rounded({query.lse_tangent, allowance}, kFewRoundings)});
}

// O' = sum D p v' + sum p (s' - m) (D v - O) - p_sink (s'_sink - m) O. An error in a factor of the
// second sum may meet only D v - O, which is nothing where one key has all the weight.
void TangentReference::add_out_tangent(const Query& query, const Centring& centring) {
  const double rounding = epsilon_of(call_.dtype) / 2;
  const double floor = underflow_of(call_.dtype);
  Vector allowances(out_.columns);
  Vector furthest(out_.columns);
  const Vector no_value(out_.columns);
  const auto add = [&](const Logit& own, double kept, const Vector& v, const Vector& v_tangent) {
    const double centred = std::abs(own.tangent.value - query.lse_tangent) + centring.distance;
    const Expected factor =
        rounded(own.weight * Expected{centred, own.tangent.allowance}, rounding, floor);
    const double of_sum = query.summing * (factor.value + factor.allowance);
    const double of_weight = kept * factor_of(query, own.weight).allowance;
    for (Index c = 0; c < out_.columns; ++c) {
      const double distance = std::abs(kept * v[c] - query.out[c]);
      furthest[c] = std::max(furthest[c], distance);
      allowances[c] += factor.allowance * distance + of_weight * std::abs(v_tangent[c]) +
                       of_sum * (std::abs(kept * v[c]) + std::abs(query.out[c]));
    }
  };
  for (const Logit& own : query.keys)
    add(own, own.key->kept, call_.v.row(own.key->v_start), v_.row(own.key->v_start));
  if (query.sink.weight.value != 0) add(query.sink, 0, no_value, no_value);

  const Index start = out_.start(query.row);
  std::vector<Expected> results;
  for (Index c = 0; c < out_.columns; ++c) {
    const double of_centre =
        centring.distance * (as_read("out", start + c, query.out[c]).allowance +
                             2 * centring.stale_weight * furthest[c]);
    results.push_back(term_of("tangent_out", {query.out_tangent[c], allowances[c] + of_centre}));
  }
  tally_.set("tangent_out", start, results);
}

TangentReference::Delta TangentReference::delta_of(const Query& query) {
  const Index start = out_.start(query.row);
  const Vector& grad_out = call_.grad_out->row(start);
  const auto product_with = [&](const char* name, const Vector& exact) {
    const Expected product = dot(grad_out, exact);
    double found = 0;
    for (Index c = 0; c < out_.columns; ++c)
      found += grad_out[c] * outputs_.at(name).get(start + c);
    return Expected{product.value,
                    std::abs(found - product.value) + kFewRoundings * product.allowance};
  };
  Delta delta;
  // The rows that no sequence uses may hold NaN.
  if (!query.keys.empty())
    delta = {product_with("out", query.out), product_with("tangent_out", query.out_tangent)};
  if (const HostTensor* const grad_lse = inputs_.find("grad_lse");
      grad_lse != nullptr && query.row.sequence.index >= 0) {
    delta.value =
        rounded(delta.value - Expected{grad_lse->get(call_.lse_index(query.row))}, 0x1p-24);
  }
  return delta;
}

void TangentReference::add_gradient_tangents(const Query& query) {
  const Row& row = query.row;
  const Index start = call_.q.start(row);
  const Vector& grad_out = call_.grad_out->row(out_.start(row));
  const Expected lse_tangent = as_read("tangent_lse", call_.lse_index(row), query.lse_tangent);
  const Delta delta = delta_of(query);
  // Kernels round dx without the scale, so that is where it underflows.
  const double floor = underflow_of(call_.dtype) * call_.scorer.scale_magnitude();
  const auto operand = [&](const Expected& number) {
    return term_of("tangent_grad_q",
                   rounded(number, epsilon_of(call_.dtype) / 2 + query.summing, floor));
  };

  std::vector<Expected> dq_tangent(call_.q.columns);
  double residue = 0;  // the largest that the row of dx can have
  double residue_tangent = 0;
  for (const Logit& own : query.keys) {
    const VisibleKey& key = *own.key;
    const auto excess = [&](const Vector& v, const Expected& mean) {
      const Expected g = dot(grad_out, v);
      return Expected{key.kept * g.value,
                      key.kept * 2 * call_.scorer.product_error() * g.allowance} -
             mean;
    };
    const Expected p_tangent = own.weight * (own.tangent - lse_tangent);
    const Expected of_value = excess(call_.v.row(key.v_start), delta.value);
    const Expected ds_tangent =
        p_tangent * of_value + own.weight * excess(v_.row(key.v_start), delta.tangent);
    const Expected ds = own.weight * of_value;
    const Expected dx = operand(own.slope * ds);
    const Expected dx_tangent = operand(own.slope * ds_tangent + own.slope_tangent * ds);

    add_row(dq_tangent.data(), dx_tangent, 1, call_.k.row(key.k_start));
    add_row(dq_tangent.data(), dx, 1, k_.row(key.k_start));
    residue += dx.allowance;
    residue_tangent += dx_tangent.allowance;
    add_row(tally_.sum_at("tangent_grad_k", key.k_start), dx_tangent, 1, call_.q.row(start));
    add_row(tally_.sum_at("tangent_grad_k", key.k_start), dx, 1, q_.row(start));
    add_row(tally_.sum_at("tangent_grad_v", key.v_start),
            term_of("tangent_grad_v", factor_of(query, p_tangent)), key.kept, grad_out);
    if (tally_.has_sums("tangent_grad_bias")) {
      tally_.sum_at("tangent_grad_bias", call_.scorer.index_in(inputs_["bias"], row, key.key))
          ->add(term_of("tangent_grad_bias", ds_tangent), 1);
    }
  }
  // dq' is corrected as dq is, which makes a row better as a whole but not each of its elements.
  add_row(dq_tangent.data(), {0, residue_tangent}, 1, call_.common_part_of(row, call_.k));
  if (std::optional<Matrices>& tangents = k_.given())
    add_row(dq_tangent.data(), {0, residue}, 1, call_.common_part_of(row, *tangents));
  tally_.set("tangent_grad_q", start, dq_tangent);
  if (query.sink.weight.value != 0) add_sink_gradient_tangent(query, lse_tangent, delta);
}

// The sink has no value, so its g is zero.
void TangentReference::add_sink_gradient_tangent(const Query& query, const Expected& lse_tangent,
                                                 const Delta& delta) {
  const Expected& p = query.sink.weight;
  const Expected opposite =
      p * (query.sink.tangent - lse_tangent) * delta.value + p * delta.tangent;
  if (Expected* const sum = tally_.sum_at("tangent_grad_sinks", query.row.head))
    sum->add(term_of("tangent_grad_sinks", opposite), -1);
  // A bias that all keys share gets the opposite of the sink's, and so the sink's error.
  if (!tally_.has_sums("tangent_grad_bias")) return;
  const HostTensor& bias = inputs_["bias"];
  if (bias.sizes.size() == 0 || *(bias.sizes.end() - 1) == 1) {
    tally_.sum_at("tangent_grad_bias", call_.scorer.index_in(bias, query.row, 0))
        ->add({0, opposite.allowance}, 1);
  }
}

Expected TangentReference::as_read(const char* name, Index index, double exact) const {
  return {exact, std::abs(outputs_.at(name).get(index) - exact)};
}

Expected TangentReference::factor_of(const Query& query, const Expected& number) const {
  return rounded(number, epsilon_of(call_.dtype) / 2 + query.summing, underflow_of(call_.dtype));
}

Expected TangentReference::term_of(const char* name, const Expected& number) const {
  return rounded(number, epsilon_of(outputs_.at(name).dtype) / 2);
}

}  // namespace attnjit::reference
