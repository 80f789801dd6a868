// Faltung: convolution and matrix multiplication. This header is the whole C++ interface.
#pragma once

#include "faltung/array.hpp"
#include "faltung/conv.hpp"
#include "faltung/errors.hpp"
#include "faltung/explain.hpp"
#include "faltung/fused.hpp"
#include "faltung/geometry.hpp"
#include "faltung/gpu.hpp"
#include "faltung/gradients.hpp"
#include "faltung/graph.hpp"
#include "faltung/info.hpp"
#include "faltung/load.hpp"
#include "faltung/matmul.hpp"
#include "faltung/options.hpp"
#include "faltung/stream.hpp"
#include "faltung/tuning.hpp"
