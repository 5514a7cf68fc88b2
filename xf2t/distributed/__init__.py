"""Execution on Ray: the cluster connection, and the actors and tasks that the pipeline's stages run on it.

| Ray process | code | process title |
| --- | --- | --- |
| Ray Data actor that scores or generates | `actor_pool.ShardActor` | `ray::MapWorker...` |
| Ray Train worker actor | `train_worker.run_train_worker` | `ray::RayTrainWorker` |
| task that hosts Ray Train's trainer | `train._run_trainer` | `ray::_run_trainer` |
| task that fits a classifier on a GPU | `gpu_task._call_with_device` | `ray::_call_with_device` |
| tasks that parse the input | `ingest.SourceParser` | `ray::MapBatches...`, `ray::_run_task` |
| task that accesses the driver's disk | `storage_proxy._call_on_driver_node` | `ray::_call_on_driver_node` |
"""
