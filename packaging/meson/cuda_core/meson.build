foreach name : ['cuda_core_python.h', 'dlpack.h']
  configure_file(input: '../../../dlpack' / name, output: name, copy: true)
endforeach
