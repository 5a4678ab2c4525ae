#pragma once

namespace taruca {

// What a model may read besides text.
enum class Modality { image, audio };

}  // namespace taruca
