"""Facts about MediaPipe's 478-point face mesh and its 52 blendshapes."""

import numpy as np

EYE_CORNERS = [33, 263]  # the outer ones

# fmt: off
# What the blendshape network reads: kLandmarksSubsetIdxs in MediaPipe's face_blendshapes_graph.cc.
BLENDSHAPE_POINTS = np.array([
    0, 1, 4, 5, 6, 7, 8, 10, 13, 14, 17, 21, 33, 37, 39, 40, 46, 52, 53, 54, 55, 58, 61, 63, 65, 66, 67, 70, 78, 80,
    81, 82, 84, 87, 88, 91, 93, 95, 103, 105, 107, 109, 127, 132, 133, 136, 144, 145, 146, 148, 149, 150, 152, 153,
    154, 155, 157, 158, 159, 160, 161, 162, 163, 168, 172, 173, 176, 178, 181, 185, 191, 195, 197, 234, 246, 249,
    251, 263, 267, 269, 270, 276, 282, 283, 284, 285, 288, 291, 293, 295, 296, 297, 300, 308, 310, 311, 312, 314,
    317, 318, 321, 323, 324, 332, 334, 336, 338, 356, 361, 362, 365, 373, 374, 375, 377, 378, 379, 380, 381, 382,
    384, 385, 386, 387, 388, 389, 390, 397, 398, 400, 402, 405, 409, 415, 454, 466, *range(468, 478),
])

# For each part: points on the person's right, their mirror images, and points on the midline.
PARTS = {
    "eye": ([33, 7, 163, 144, 145, 153, 154, 155, 133, 173, 157, 158, 159, 160, 161, 246],
            [263, 249, 390, 373, 374, 380, 381, 382, 362, 398, 384, 385, 386, 387, 388, 466], []),
    "brow": ([46, 53, 52, 65, 55, 70, 63, 105, 66, 107],
             [276, 283, 282, 295, 285, 300, 293, 334, 296, 336], []),
    "nose": ([193, 122, 196, 3, 51, 45, 44, 220, 115, 48, 64, 98, 97, 49, 131, 198, 236, 134, 219],
             [417, 351, 419, 248, 281, 275, 274, 440, 344, 278, 294, 327, 326, 279, 360, 420, 456, 363, 439],
             [168, 6, 197, 195, 5, 4, 1]),
    "lips": ([61, 146, 91, 181, 84, 185, 40, 39, 37, 78, 95, 88, 178, 87, 191, 80, 81, 82],
             [291, 375, 321, 405, 314, 409, 270, 269, 267, 308, 324, 318, 402, 317, 415, 310, 311, 312],
             [0, 13, 14, 17]),
}
CONTOUR = [10, 109, 67, 103, 54, 21, 162, 127, 234, 93, 132, 58, 172, 136, 150, 149, 176, 148,
           152, 377, 400, 378, 379, 365, 397, 288, 361, 323, 454, 356, 389, 251, 284, 332, 297, 338]

# Face width and height, eye widths and openings, brow heights, nose, mouth, and mouth corners to the eyes.
SPANS = np.array([
    (234, 454), (10, 152), (133, 362), (33, 133), (263, 362), (159, 145), (386, 374), (105, 159), (334, 386),
    (168, 1), (64, 294), (1, 0), (61, 291), (13, 14), (0, 17), (17, 152), (61, 33), (291, 263),
])
# fmt: on

# In the network's order. A name that ends in * stands for its Left and Right.
_BLENDSHAPES = """_neutral browDown* browInnerUp browOuterUp* cheekPuff cheekSquint* eyeBlink* eyeLookDown* eyeLookIn*
    eyeLookOut* eyeLookUp* eyeSquint* eyeWide* jawForward jawLeft jawOpen jawRight mouthClose mouthDimple* mouthFrown*
    mouthFunnel mouthLeft mouthLowerDown* mouthPress* mouthPucker mouthRight mouthRollLower mouthRollUpper
    mouthShrugLower mouthShrugUpper mouthSmile* mouthStretch* mouthUpperUp* noseSneer*"""
BLENDSHAPE_NAMES = [
    name.replace("*", side) for name in _BLENDSHAPES.split() for side in (("Left", "Right") if "*" in name else ("",))
]
