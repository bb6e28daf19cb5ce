// a184dcc4efd05cc2fea9ced83326b79a42b1e99c3908ec1b6fded3b1312ac6fc
// 1b0e5782dd898a16a64180956851a70331b15072c7ef2a4079c2ab07f9accaf7
// 96b0bddb7c2b2b9d66350f4f6a5367d40884e7ad13e74f0c06fd333924264df6
// 5d495061656e07928cd562b8753d853774b2269f72bfebeb8578ac62a7493a10
// 08603535c4b7f305def03818d126359fed34915f8afc69abfd691896e375433e
// c2a41dc4fabd536bc47307014a618088fb6685ef34c4a3ca9a4846c2b9b3d213
// 09e4b055ed35d1ce9e374e39f101118b4612204589e26ba4ad132639f887c379
// 7d660c515b61335629790a448883f52446d81f914f1590f0b46fa89c88e2481b
// 7d660c515b61335629790a448883f52446d81f914f1590f0b46fa89c88e2481b
// 7a4b9ff725116a45dd908dd71cbc3fb8a87f46a74eee8f52251100f981b0adfe
// short tuple_tuple_tuple_t_vhpzwl3mvqz3zds7ovy6kh3qxtunesbs
module {
  func.func @main(%arg0: f32) -> f32 {
    %0 = call @scale_4e8b7e071bf6b7e7(%arg0) : (f32) -> f32
    %1 = call @twice_1fb5e49831a43550(%0) : (f32) -> f32
    return %1 : f32
  }
  func.func private @scale_4e8b7e071bf6b7e7(%arg0: f32) -> f32 {
    %cst = arith.constant 2.000000e+00 : f32
    %0 = arith.mulf %arg0, %cst : f32
    return %0 : f32
  }
  func.func private @scale_73aa49837447aed4(%arg0: f32) -> f32 {
    %cst = arith.constant 3.000000e+00 : f32
    %0 = arith.mulf %arg0, %cst : f32
    return %0 : f32
  }
  func.func private @twice_1fb5e49831a43550(%arg0: f32) -> f32 attributes {no_inline} {
    %0 = call @scale_4e8b7e071bf6b7e7(%arg0) : (f32) -> f32
    %1 = call @scale_73aa49837447aed4(%0) : (f32) -> f32
    return %1 : f32
  }
}

