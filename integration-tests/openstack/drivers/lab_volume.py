"""Volumes that exist only in Cinder's database."""

from typing import Any

from cinder.volume.driver import VolumeDriver  # type: ignore[import-not-found]


class Driver(VolumeDriver):  # type: ignore[misc]
    def nothing(self, *_: Any, **__: Any) -> None:
        pass

    check_for_setup_error = create_volume = create_cloned_volume = extend_volume = delete_volume = nothing
    create_snapshot = create_volume_from_snapshot = delete_snapshot = terminate_connection = nothing
    create_export = ensure_export = remove_export = nothing

    def clone_image(self, *_: Any) -> tuple[None, bool]:
        return None, True

    def initialize_connection(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {"driver_volume_type": "fake", "data": {}}

    def get_volume_stats(self, refresh: bool = False) -> dict[str, Any]:
        return {
            "volume_backend_name": "lab",
            "vendor_name": "Natron",
            "driver_version": "1",
            "storage_protocol": "fake",
            "total_capacity_gb": "infinite",
            "free_capacity_gb": "infinite",
            "reserved_percentage": 0,
        }
