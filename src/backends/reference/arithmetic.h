#pragma once

#include <span>

#include "plan/plan.h"

// The formulas that operations are made of, in double precision.
namespace taruca::reference {

double dot(std::span<const float> left, std::span<const float> right);
void softmax(std::span<double> scores);
double evaluate(Function function, double x);
double activate(const Activation& activation, double gate, std::optional<double> up);
double soft_cap(double cap, double x);  // no change if the cap is 0
void rotate(const Rope& rope, const Row& row, std::span<float> head);

}  // namespace taruca::reference
