import numpy as np

import napari_texseg as ts


def test_typical_patches_lie_in_their_class_and_contain_their_cluster(grey):
    analysis = grey.model.analyse(grey.image)
    classes = grey.model.classes(3)
    gallery = ts.typical_patches(analysis, classes, size=24, count=3)
    clusters = analysis.get_cluster_labels() - 1
    for class_id, members in zip(classes.ids, classes.clusters, strict=True):
        patches = gallery.classes[class_id]
        assert [grey.labels[patch].shape for patch in patches] == [(24, 24)] * 3
        assert all(np.mean(grey.labels[patch] == class_id) > 0.95 for patch in patches)
        best = gallery.clusters[class_id, members[0]][0]
        class_fraction = np.mean(clusters[grey.labels == class_id] == members[0])
        assert np.mean(clusters[best] == members[0]) > class_fraction


def test_typical_patches_are_empty_for_class_outside_region(grey):
    analysis = grey.model.analyse(grey.image, region=np.s_[0:8, 0:8])
    classes = grey.model.classes(3)
    gallery = ts.typical_patches(analysis, classes)
    assert sorted(gallery.classes.values(), key=len) == [[], [], [np.s_[0:8, 0:8]]]
